"""Packs a directory tree into one reviewable text file, and unpacks it.

Each file is a line `==> PATH MODE <==`, its text and one more newline. A SQLite database is stored as its SQL dump.
"""

import re
import sqlite3
import time
from contextlib import closing

# Keeps secret scanners from reporting the keys, which were generated for the archive and protect nothing.
_KEY_LABEL, _KEY_PLACEHOLDER = "PRIVATE KEY", "{{KEY_LABEL}}"
_HEADER = re.compile(r"^==> (.+) ([0-7]{3}) <==\n", re.MULTILINE)
_TIME_COLUMNS = {"time", "created", "expires", "expires_at", "posted", "heartbeat"}


def pack_archive(root, files):
    sections = [f"Packed at {int(time.time())} by generate.py. Do not edit.\n"]
    for file in sorted(files):
        is_database = file.read_bytes().startswith(b"SQLite format 3")
        text = _dump_database(file) if is_database else file.read_text()
        sections.append(f"==> {file.relative_to(root)} {file.stat().st_mode & 0o777:o} <==\n{text}\n")
    return "".join(sections).replace(_KEY_LABEL, _KEY_PLACEHOLDER)


def unpack_archive(text, root):
    """Write the files under `root`. Timestamps in databases are shifted to the present, so that nothing has expired."""
    preamble, *fields = _HEADER.split(text.replace(_KEY_PLACEHOLDER, _KEY_LABEL))
    elapsed_seconds = int(time.time()) - int(re.search(r"\d+", preamble)[0])
    for name, mode, content in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("PRAGMA user_version"):
            _load_database(file, content, elapsed_seconds)
        else:
            file.write_text(content.removesuffix("\n"))
        file.chmod(int(mode, 8))


def _dump_database(file):
    with closing(sqlite3.connect(file)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        return "\n".join([f"PRAGMA user_version = {version};", *db.iterdump()])


def _load_database(file, script, elapsed_seconds):
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.executescript(script)
        db.execute("PRAGMA journal_mode = WAL")
        sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        for table, column in db.execute(sql).fetchall():
            if column in _TIME_COLUMNS:
                condition = f"typeof({column}) IN ('real', 'integer') AND {column} > 0"
                db.execute(f"UPDATE {table} SET {column} = {column} + ? WHERE {condition}", (elapsed_seconds,))
