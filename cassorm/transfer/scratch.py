"""Room on disk for what would not fit in memory."""

import contextlib
import sqlite3
from collections.abc import Iterator


@contextlib.contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A database with no name spills to a temporary file, which no crash can leave behind."""
    try:
        with contextlib.closing(sqlite3.connect("")) as scratch:
            scratch.execute("PRAGMA journal_mode = OFF")
            scratch.execute("PRAGMA cache_size = -16000")
            yield scratch
    except sqlite3.OperationalError as error:
        raise OSError(f"A temporary file failed: {error}. Set TMPDIR to a directory with room.") from error
