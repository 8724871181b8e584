"""coodie and bare driver code, set up as fairly as they can be: QUORUM, protocol 4, no Nagle delay."""

import contextlib
import datetime as dt
import functools
import itertools
import logging
import socket
from decimal import Decimal
from typing import Annotated, ClassVar

from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.query import tuple_factory
from coodie import ClusteringKey, Double, Indexed, PrimaryKey, aio, sync

from cassorm_tests.benchmarks.fields import USUAL, declare
from cassorm_tests.benchmarks.timing import Library


@functools.cache
def documents_of(shape):
    """What is read, blocking and with asyncio, and what is inserted."""
    fields = {"id": Annotated[str, PrimaryKey()]}
    for name, kind in shape.types.items():
        marks = [Double()] * (kind is float) + [Indexed()] * (name in shape.indexed)
        fields[name] = Annotated[kind, *marks] if marks else kind

    def document(table, base):
        settings = type("Settings", (), {"name": table + shape.suffix.lower(), "__module__": __name__})
        return declare(table.title(), (base,), fields | {"Settings": ClassVar[type]}, {"Settings": settings})

    return (
        document("listed", sync.Document),
        document("listed", aio.Document),
        document("added", sync.Document),
    )


Listed, AsyncListed, Added = documents_of(USUAL)


class Shelf(sync.Document):
    id: Annotated[str, PrimaryKey()]
    items: list[str]


class Invoice(sync.Document):
    id: Annotated[str, PrimaryKey()]
    date: dt.datetime
    billing: str
    total: Decimal
    customer: str


class Line(sync.Document):
    invoice: Annotated[str, PrimaryKey()]
    id: Annotated[str, ClusteringKey()]
    price: Decimal
    quantity: int
    track: str


class Track(sync.Document):
    id: Annotated[str, PrimaryKey()]
    name: str
    composer: str | None
    milliseconds: int
    size: int
    price: Decimal
    album: str
    genre: str
    media_type: str


class Album(sync.Document):
    id: Annotated[str, PrimaryKey()]
    title: str
    artist: str


@contextlib.contextmanager
def connected(options, name):
    """A driver session in the engine's keyspace, and the library that counts its requests."""
    profile = ExecutionProfile(
        consistency_level=ConsistencyLevel.QUORUM,
        serial_consistency_level=ConsistencyLevel.SERIAL,
        row_factory=tuple_factory,
    )
    logging.getLogger("cassandra").setLevel(logging.ERROR)  # it warns of each unlogged batch
    with Cluster(
        options.hosts,
        options.port,
        protocol_version=4,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        sockopts=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    ) as cluster:
        session = cluster.connect(options.keyspace)
        sent = [0]
        session.add_request_init_listener(lambda future: sent.__setitem__(0, sent[0] + 1))
        yield session, Library(name, lambda: sent[0])


def start_coodie(session, keyspace):
    sync.init_coodie(session=session, keyspace=keyspace, driver_type="cassandra")


def batch_size(shape):
    """Up to 100 documents, as far as they stay under the 50 KiB at which the server refuses a batch."""
    size = sum(20 + (len(value) if type(value) is str else 8) for value in shape.values(0).values())
    return min(100, 45_000 // size)


def save_in_batches(documents, size=100):
    """coodie's fastest way to load. Returns how many it stored."""
    documents, stored = iter(documents), 0
    while group := list(itertools.islice(documents, size)):
        with sync.BatchQuery(logged=False) as batch:
            for document in group:
                document.save(batch=batch)
        stored += len(group)
    return stored
