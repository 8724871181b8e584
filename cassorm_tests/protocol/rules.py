"""Ways to take one rule out of the protocol, for as long as a test runs."""

import inspect
import types

from msgspec import structs

from cassorm.protocol.cells import birth_of
from cassorm.protocol.commits import commit as commit_module
from cassorm.protocol.commits.changes import id_taken
from cassorm.protocol.commits.transaction import Attempt
from cassorm.protocol.recovery.settle import read_rows
from cassorm.store.requests import SwapRow
from cassorm.testing.simulator import cells
from cassorm.testing.simulator.cells import ROWS, Partition
from cassorm.testing.simulator.coordinator import Coordinator


def rewritten(function, old, new):
    """Gives the function the code that it would have with `old`, in its source, replaced by `new`."""

    def remove(monkeypatch):
        source = inspect.getsource(function)
        assert source.count(old) == 1, f"{function.__qualname__} no longer has {old!r}; update this test"
        module = inspect.getsource(inspect.getmodule(function)).replace(source, source.replace(old, new))
        codes = [compile(module, function.__code__.co_filename, "exec")]
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        (code,) = [code for code in codes if code.co_qualname == function.__qualname__]
        monkeypatch.setattr(function, "__code__", code)

    return remove


# The store's interface has no narrow reads or writes, so these two give the model of the store some.


def write_changed_columns_only(monkeypatch):
    def swap_row(self, request, origin):
        row, before = request.row, {}

        def unchanged(partition):
            found = partition.row(row.key)
            before.update(cells.whole_row(found, 0, 0).cells if found else {})
            return found and (found.version, found.meta, found.intent) == (
                request.version,
                request.meta,
                None,
            )

        def update(at):
            after = cells.whole_row(row, at, at - 1).cells
            after |= {name: (at - 1, cells.DEAD, None) for name in before if name not in after}
            return Partition(
                {name: cell for name, cell in after.items() if cell[1:] != before.get(name, ())[1:]}
            )

        return self._paxos.swap((ROWS, row.key), unchanged, self._proposal(request, origin, update))

    monkeypatch.setattr(Coordinator, "_swap_row", swap_row)


def read_write_times_narrowly(monkeypatch):
    class IntentsOf(list):
        pass

    def only_intent(partition):
        return Partition({name: cell for name, cell in partition.cells.items() if name in ("intent", "*")})

    def narrow_read(self, request, origin):
        if not isinstance(request.keys, IntentsOf):
            return (yield from whole_read(self, request, origin))
        rows = {}
        for key in request.keys:
            if row := (yield from self._cluster.read((ROWS, key), only_intent)).row(key):
                rows[key] = row
        return rows

    def time_reads(self):
        return [structs.replace(read, keys=IntentsOf(read.keys)) for read in whole_time_reads(self)]

    whole_read, whole_time_reads = Coordinator._read_rows, Attempt._time_reads
    monkeypatch.setattr(Coordinator, "_read_rows", narrow_read)
    monkeypatch.setattr(Attempt, "_time_reads", time_reads)


def insert_chosen_ids_by_one_conditional_write(monkeypatch):
    def insert(client, changes):
        (change,) = changes
        change.plan(client)
        yield from client.write(change.entries.marks())
        while (yield (SwapRow(change.new, None, None),)) != [True]:
            for row in (yield from read_rows(client, [change.key])).values():
                if birth_of(row) == birth_of(change.new):
                    return
                raise id_taken(change.layout, row)

    rewritten(commit_module._store, "if only.fresh:", "if only.old is None:")(monkeypatch)
    monkeypatch.setattr(commit_module, "insert_fresh", insert)
