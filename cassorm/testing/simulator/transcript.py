"""Put a simulation's notes into words, a line each."""

from __future__ import annotations

from collections.abc import Iterable

import attrs
from msgspec import Struct, structs

from cassorm.protocol.cells import Intent, Meta
from cassorm.protocol.indexes.departures import TRACES
from cassorm.protocol.indexes.entries import SURE, SURE_UNTIL, written_at
from cassorm.protocol.layout import birth_in, id_in, sort_in
from cassorm.store import requests
from cassorm.store.requests import NoReply, Row
from cassorm.testing.simulator.faults import Faults
from cassorm.testing.simulator.scheduler import EPOCH, Note


def render(notes: Iterable[Note]) -> str:
    return "\n".join(f"{now * 1000:11.3f} ms  {who:<9} {_all(what, ' ')}" for now, who, what in notes)


def _all(things: Iterable[object], between: str = ", ") -> str:
    return between.join(map(_words, things))


def _words(thing: object) -> str:
    match thing:
        case bytes():
            return "#" + thing[:3].hex()
        case None:
            return "none"
        case NoReply():
            return f"NO REPLY ({thing}{', refused' * thing.refused})"
        case Exception():
            return f"{type(thing).__name__}: {str(thing).partition('. ')[0]}"
        case Faults():
            return ", ".join(f"{name} {rate:.2g}" for name, rate in attrs.asdict(thing).items() if rate)
        case Row():
            return _row(thing)
        case dict():
            return "{" + ", ".join(_item(key, value) for key, value in thing.items()) + "}"
        case tuple():
            return _all(thing, " ")
        case list():
            return f"[{_all(thing)}]"
        case Struct():
            return _request(thing)
    return str(thing)


def _item(key: object, value: object) -> str:
    if isinstance(value, Row):
        return _row(value)
    if isinstance(key, bytes) and isinstance(value, list):  # a slice's reply
        return ", ".join(_entry(key, *entry) for entry in value)
    return f"{_words(key)}: {_words(value)}"


def _request(request: Struct) -> str:
    match request:
        case requests.Write(mutations):
            return f"Write [{_all(mutations, '; ')}]"
        case requests.PutRow(row, at):
            return f"put {_row(row)} {_time(at)}"
        case requests.DeleteRow(row_key, at):
            return f"delete {_words(row_key)} {_time(at)}"
        case requests.PutEntry(partition, key, state):
            return _entry(partition, key, state)
        case requests.DeleteEntry(partition, key, at):
            return f"drop {_place(partition, key)} {_time(at)}"
        case requests.SwapRow(row, version, meta):
            return f"SwapRow {_row(row)} if {_base(row.key, version, meta)}"
        case requests.SetIntent(row_key, _, _, intent) | requests.PutIntent(row_key, intent):
            return f"{type(request).__name__} {_words(row_key)} {_intent(Row(row_key, intent=intent))}"
        case requests.ReadRows(keys):
            return f"ReadRows [{_all(keys)}]"
        case requests.Slice(partitions, start, end, limit):
            bounds = f"{start[:4].hex()}..{end[:4].hex()}"
            return f"Slice [{_all(map(_partition, partitions))}] {bounds} limit {limit}"
    return f"{type(request).__name__} {_words(structs.astuple(request))}".rstrip()


def _row(row: Row) -> str:
    parts = [_words(row.key), _base(row.key, row.version, row.meta)]
    parts += [f"{name}={value}" for name, value in sorted(row.props.items())]
    if row.owner is not None:
        parts.append(f"owner={row.owner}")
    if row.intent is not None:
        parts.append(f"HELD {_intent(row)}")
    if row.intent_time is not None:
        parts.append(_time(row.intent_time))
    return f"<{' '.join(parts)}>"


def _base(key: requests.Key, version: str | None, meta: bytes | None) -> str:
    if meta is None:
        return "-" if version is None else f"v{version}"
    found = Meta.of(Row(key, meta=meta))
    until = f" until {_time(found.deadline)}" if found.deadline else ""
    return f"v{version}{_words(found.birth)}{_time(found.tick)}{until}"


def _intent(row: Row) -> str:
    intent = Intent.of(row)
    base = _base(row.key, intent.version, intent.meta)
    return f"by {_words(intent.transaction)} from {base} to {_words(intent.intended(row.key))}"


def _entry(partition: bytes, key: bytes, state: bytes) -> str:
    if partition.startswith(TRACES):
        return f"trace {_partition(partition[len(TRACES) :])}:{key[:4].hex()} {_time(int.from_bytes(state))}"
    kind = "sure" if state.startswith((SURE, SURE_UNTIL)) else "unsure"
    return f"{kind} {_place(partition, key)} {_time(written_at(state))}"


def _place(partition: bytes, key: bytes) -> str:
    return f"{_partition(partition)}:{sort_in(key).hex()}:{id_in(key)}{_words(birth_in(key))}"


def _partition(partition: bytes) -> str:
    return f"{partition[:2].hex()}{partition[-2:].hex()}"


def _time(microseconds: int) -> str:
    """Counted from the simulation's start, if that is shorter."""
    return "@" + min(str(microseconds), f"{microseconds - int(EPOCH * 1_000_000):+}", key=len)
