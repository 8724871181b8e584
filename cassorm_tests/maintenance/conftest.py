import pytest

import cassorm
from cassorm.protocol.catalog import cache
from cassorm.protocol.indexes import walk


@pytest.fixture
def brief_lease(monkeypatch):
    for module in cache, walk:
        monkeypatch.setattr(module, "LEASE", 0.05)


@pytest.fixture
def migrate(engine, brief_lease):
    return lambda *classes, **options: cassorm.migrate(engine, classes, **{"request_life": 0, **options})
