"""Short ways to put requests to a store."""

from cassorm.store.requests import ReadRows, Row, Slice, Write


def ask_all(store, wave):
    replies = store.execute(wave)
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def ask(store, request):
    return ask_all(store, [request])[0]


def write(store, *mutations):
    assert ask(store, Write(mutations)) is None


def read(store, key):
    row = ask(store, ReadRows([key])).get(key)
    if row is not None:
        row.intent_time = None  # a store is free to give it unasked
    return row


def intent_time(store, key):
    return ask(store, ReadRows([key], intent_times=True))[key].intent_time


def entries(store, partition):
    return ask(store, Slice([partition], b"", b"\xff" * 9, 100_000)).get(partition, [])


def state(key, version, **columns):
    """A version of an entity or a claim, with maps that share no key with other versions'."""
    if isinstance(key, str):
        columns = {"type": "Thing", "props": {version: "value"}, **columns}
    else:
        columns = {"owner": f"owner-{version}", **columns}
    return Row(key, version, version.encode(), **columns)
