import pytest

from cassorm.engine.dialect import database_of
from cassorm.store.requests import ReadRows, Scan, Slice


class Traffic:
    """What sessions have asked of the store, while they waited, since `clear`."""

    def __init__(self):
        self.clear()

    def clear(self):
        self.waves = self.rows = self.entries = self.scans = self.scanned = 0

    def note(self, wave, replies):
        self.waves += any(isinstance(request, ReadRows | Slice | Scan) for request in wave)
        for request, reply in zip(wave, replies, strict=True):
            if isinstance(request, ReadRows):
                self.rows += len(request.keys)
            elif isinstance(request, Slice) and isinstance(reply, dict):
                self.entries += sum(map(len, reply.values()))
            elif isinstance(request, Scan):
                self.scans += 1
                self.scanned += len(reply[0])


def settle(engine):
    """Wait until the index entries of past commits are confirmed."""
    database_of(engine).background.drain()


@pytest.fixture
def traffic(engine, monkeypatch):
    traffic, store = Traffic(), database_of(engine).store
    execute = store.execute

    def watched(wave):
        replies = execute(wave)
        traffic.note(wave, replies)
        return replies

    monkeypatch.setattr(store, "execute", watched)
    return traffic
