"""The store on SQLite: a file that threads and processes share, or memory."""

from cassorm.store.embedded.store import EmbeddedStore

__all__ = ["EmbeddedStore"]
