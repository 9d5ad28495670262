"""Draws docs/images/demo.svg from a real run of the demo: `.venv/bin/python docs/draw_demo.py`."""

import io
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

if __name__ == "__main__":
    output = subprocess.check_output([sys.executable, "-m", "toolcrib", "demo"], text=True)
    text = Text("$ toolcrib demo\n" + output.rstrip())
    text.highlight_regex(r"(?m)^(\d\.|\$) .*", "bold cyan")
    text.highlight_regex(r"(?m)^ +error: .*", "bright_red")
    text.highlight_regex(r"\([\d.]+ ms\)", "bright_green")
    console = Console(record=True, width=132, file=io.StringIO())
    console.print(text)
    # The reader's own monospace font serves, so nothing is fetched.
    picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="toolcrib demo"), flags=re.DOTALL)
    (Path(__file__).parent / "images/demo.svg").write_text(picture)
