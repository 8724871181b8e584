import time

import pytest

from cassorm import create_all
from cassorm.engine.dialect import database_of
from cassorm.protocol.catalog import cache
from cassorm_tests.ttl.models import MODELS


@pytest.fixture
def wait(engine, monkeypatch):
    """`wait(seconds)` moves the engine's clock on. The store's own stays, so all cells are still there."""
    monkeypatch.setattr(cache, "LEASE", 0.2)
    create_all(engine, MODELS)
    database, waited = database_of(engine), [0]
    database.client.wall_clock = lambda: time.time() + waited[0]

    def wait(seconds):
        database.background.drain()
        waited[0] += seconds

    return wait
