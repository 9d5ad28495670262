"""Sources of the tools that the scripted model calls."""

import base64
import struct
import zlib

LARGE_RESULT_SOURCE = '''"""Export the audit log."""
import hashlib

def main() -> str:
    # Each section tests one limit: lines, tokens per byte, and bytes per character with JSON escapes.
    short_lines = "".join(f"{number}\\n" for number in range(12000))
    digests = "".join(hashlib.sha256(b"%d" % number).hexdigest() for number in range(1100))
    quoted_lines = "".join(f'{number}: "監査ログ" C:\\\\logs\\n' for number in range(2700))
    return short_lines + digests + quoted_lines + "end of log"
'''
WORD_COUNT_SOURCE = '''"""Count the words in a text."""

def main(text: str) -> dict[str, int]:
    if not text:
        raise ValueError("the text is empty")
    return {"word_count": len(text.split())}
'''
JSON_PARSER_SOURCE = '''"""Parse a JSON text."""
import json

def main(text: str):
    return json.loads(text)
'''
PRIVATE_READER_SOURCE = '''# /// script
# [tool.toolcrib]
# permissions = { read = ["private"] }
# ///
"""Read the private note."""

def main() -> str:
    return open("private/note.txt").read()
'''


def _build_png(size):
    """Return a PNG of a gradient, `size` pixels square."""
    rows = b"".join(b"\0" + bytes(x + y for x in range(size)) for y in range(size))
    header = struct.pack(">IIBBBBB", size, size, 8, 0, 0, 0, 0)
    # Stored without compression, so that the size does not depend on the zlib version.
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND"]
    framed_chunks = (struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed_chunks)


IMAGE_BASE64 = base64.b64encode(_build_png(32)).decode()
IMAGE_SOURCE = f'''"""Draw the sales chart."""
import base64, os

def main() -> str:
    with open(os.path.join(os.environ["TOOLCRIB_SCRATCH"], "chart.png"), "wb") as file:
        file.write(base64.b64decode("{IMAGE_BASE64}"))
    return "drawn"
'''
