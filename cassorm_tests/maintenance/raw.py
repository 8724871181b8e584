"""Reach under the protocol, to look at a store and to damage it."""

import contextlib
import time

from msgspec import structs

from cassorm.engine.dialect import database_of
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.deadlines import with_deadline
from cassorm.protocol.indexes.departures import TRACES
from cassorm.protocol.steps import Pause
from cassorm.store.requests import Browse, Decide, PutRow, SetIntent
from cassorm_tests.store.asking import ask, read, write


def store_of(engine):
    database = database_of(engine)
    database.background.drain()
    return database.store


def now():
    return time.time_ns() // 1000


def contents(engine, table):
    items, cursor = ask(store_of(engine), Browse(table, 500))
    while cursor:
        page, cursor = ask(store_of(engine), Browse(table, 500, cursor))
        items += page
    return [each for each in items if table != "entries" or not each[0].startswith(TRACES)]


def overwrite(engine, id, **columns):
    """As Polygene writes: with no condition and no marks. A dict updates its map."""
    row = read(store_of(engine), id)
    maps = {name: getattr(row, name) | new for name, new in columns.items() if isinstance(new, dict)}
    row = structs.replace(row, **{"version": str(int(row.version) + 1), **columns, **maps})
    write(store_of(engine), PutRow(row, now()))


def is_commit_point(request):
    return isinstance(request, Decide) or (isinstance(request, SetIntent) and request.decides)


def die_in_commit(engine, cls, props_by_id, *, decided, deadline=None):
    """Leave what a process leaves that dies just before its commit point, or just after."""
    store, client = store_of(engine), database_of(engine).client
    rows = [read(store, id) for id in props_by_id]
    drafts = [structs.replace(row, props=row.props | props_by_id[row.key]) for row in rows]
    if deadline is not None:
        drafts = [with_deadline(draft, deadline) for draft in drafts]
    changes = [
        EntityChange(cls.__mapper__.layout, old.key, old, new) for old, new in zip(rows, drafts, strict=True)
    ]
    steps, replies = commit(client, changes, hold=0), None
    while True:
        wave = steps.send(replies)
        if not isinstance(wave, Pause) and is_commit_point(wave[0]):
            break
        replies = None if isinstance(wave, Pause) else store.execute(wave)
    store.execute(wave if decided else [each for each in wave[1:] if is_commit_point(each)])
    with deferring_nothing(client):
        steps.close()


@contextlib.contextmanager
def deferring_nothing(client):
    defer, client.defer = client.defer, lambda steps: None
    yield
    client.defer = defer
