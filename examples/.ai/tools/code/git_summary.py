# /// script
# [tool.toolcrib]
# permissions = { read = [".git"], run = ["git"] }
# ///
"""Summarise the recent git log: who committed, which files changed most, and the latest subjects."""

import subprocess
from collections import Counter


def main(commits: int = 50) -> dict:
    command = ["git", "log", f"--max-count={commits}", "--format=%x1e%an%x1f%s", "--name-only", "-z"]
    log = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace", check=True).stdout
    authors, files, subjects = Counter(), Counter(), []
    for entry in log.split("\x1e")[1:]:
        heading, *names = entry.split("\0")
        author, subject = heading.split("\x1f", 1)
        authors[author] += 1
        subjects.append(subject)
        files.update(name.lstrip("\n") for name in names if name)
    return {"authors": dict(authors.most_common()), "files": dict(files.most_common(10)), "latest": subjects[:10]}
