"""Writes with a time to live, on every store."""

import random
import sqlite3
import time

import pytest

from cassorm.store.embedded import EmbeddedStore, tables
from cassorm.store.options import Options
from cassorm.store.requests import (
    FIRST_WRITE,
    Browse,
    CreateSchema,
    PutEntry,
    PutRow,
    Row,
    SetIntent,
    Slice,
    SwapRow,
)
from cassorm.testing.simulator import Faults, Simulation
from cassorm_tests.store.asking import ask, entries, intent_time, read, state, write
from cassorm_tests.store.test_contract import fresh, store  # noqa: F401

DAY = 24 * 3600


class Simulated:
    def __init__(self):
        self.simulation = Simulation(random.Random(0), Faults())
        self.process = self.simulation.process("p")

    def execute(self, wave):
        def steps():
            return (yield wave)

        task = self.process.start(steps())
        self.simulation.run()
        return task.result


def skip_ahead(monkeypatch, seconds):
    now = tables._now
    monkeypatch.setattr(tables, "_now", lambda: now() + seconds * 1_000_000)


def check_ttls(store, ttl, wait):  # noqa: F811
    part = fresh().encode()
    first, swapped, applied, held, kept, far = (fresh() for _ in range(6))
    claim = fresh().encode()
    write(store, *(PutRow(state(key, "0"), FIRST_WRITE, ttl) for key in (first, held, kept)))
    write(store, PutRow(state(swapped, "0"), FIRST_WRITE), PutRow(state(claim, "0"), 5, ttl))
    write(store, PutRow(state(far, "0"), 5, 100 * 365 * DAY))
    assert ask(store, SetIntent(held, "0", b"0", b"intent", "Thing"))
    assert ask(store, SwapRow(state(kept, "1"), "0", b"0"))
    assert ask(store, SwapRow(state(swapped, "1"), "0", b"0", ttl))
    assert ask(store, SetIntent(applied, None, None, b"intent", "Thing"))
    write(store, PutRow(state(applied, "0"), intent_time(store, applied), ttl))
    write(store, *(PutEntry(part, key, b"s", 5, ttl) for key in (b"ends", b"longer", b"renewed", b"tie")))
    write(
        store,
        PutEntry(part, b"longer", b"s", 5, DAY),
        PutEntry(part, b"renewed", b"s", 6),
        PutEntry(part, b"tie", b"s", 5),
        PutEntry(part, b"plain", b"s", 5),
    )
    assert [key for key, _ in entries(store, part)] == [b"ends", b"longer", b"plain", b"renewed", b"tie"]
    assert read(store, applied) == state(applied, "0")

    wait()

    left = [(b"longer", b"s"), (b"plain", b"s"), (b"renewed", b"s")]
    assert entries(store, part) == left
    assert ask(store, Slice([part], b"", b"z", 1, True)) == {part: left[-1:]}
    assert [item[1:] for item in ask(store, Browse("entries", 10_000))[0] if item[0] == part] == left
    write(store, PutEntry(part, b"ends", b"late", 4))
    write(store, PutEntry(part, b"ends", b"late", 4), PutRow(state(swapped, "0"), FIRST_WRITE))
    assert entries(store, part) == left
    assert [read(store, key) for key in (first, swapped, applied, claim)] == [None] * 4
    assert read(store, held) == Row(held, type="Thing", intent=b"intent")
    assert [read(store, kept), read(store, far)] == [state(kept, "1"), state(far, "0")]


def test_what_has_a_ttl_is_deleted_after_it(store, monkeypatch):  # noqa: F811
    if isinstance(store, EmbeddedStore):
        check_ttls(store, 100, lambda: skip_ahead(monkeypatch, 101))
    else:
        check_ttls(store, 4, lambda: time.sleep(4.1))


def test_the_simulator_obeys_ttls():
    simulated = Simulated()

    def wait():
        simulated.simulation.scheduler.now += 101

    check_ttls(simulated, 100, wait)


@pytest.mark.parametrize("older", [False, True])
def test_the_embedded_store_reclaims_the_space(tmp_path, monkeypatch, older):
    path = str(tmp_path / "store.db")
    embedded = EmbeddedStore(Options(path=path))
    ask(embedded, CreateSchema())
    file, name = sqlite3.connect(path, isolation_level=None), embedded.options.table
    if older:
        file.execute(f"DROP TABLE {name}_ttls")
    assert entries(embedded, b"p") == []
    write(embedded, *(PutEntry(b"p", b"%d" % n, b"s", 5, 10) for n in range(1500)))
    write(embedded, *(PutRow(state(str(n), "0"), 5, 10) for n in range(1500)))

    def counts_after(seconds):
        skip_ahead(monkeypatch, seconds)
        write(embedded)
        write(embedded)
        names = [name + suffix for suffix in ("", "_index", "_ttls", "_rows", "_tombstones")]
        return [file.execute(f"SELECT count(*) FROM {each}").fetchone()[0] for each in names]

    assert counts_after(0) == [1500, 1500, 1500, 1500, 0]
    assert counts_after(100) == [0, 0, 0, 1500, 1500]
    assert counts_after(11 * DAY) == [0] * 5
    file.close()
    embedded.close()
