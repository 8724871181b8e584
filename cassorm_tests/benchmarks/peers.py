"""coodie and bare driver code, set up as fairly as they can be: QUORUM, protocol 4, no Nagle delay."""

import contextlib
import datetime as dt
import itertools
import logging
import socket
from decimal import Decimal
from typing import Annotated

from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.query import tuple_factory
from coodie import ClusteringKey, Double, Indexed, PrimaryKey, aio, sync
from pydantic import BaseModel

from cassorm_tests.benchmarks.timing import Library


class Fields(BaseModel):
    id: Annotated[str, PrimaryKey()]
    tag: Annotated[str, Indexed()]
    name: str
    city: str
    note: str
    stock: int
    rank: int
    views: int
    score: Annotated[float, Double()]
    active: bool
    created: dt.datetime


class Listed(Fields, sync.Document):
    class Settings:
        name = "listed"


class AsyncListed(Fields, aio.Document):
    class Settings:
        name = "listed"


class Added(Fields, sync.Document):
    class Settings:
        name = "added"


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
    for model in (Listed, Added, Invoice, Line, Track, Album):
        model.sync_table()


def save_in_batches(documents, size=100):
    """coodie's fastest way to load. Returns how many it stored."""
    documents, stored = iter(documents), 0
    while group := list(itertools.islice(documents, size)):
        with sync.BatchQuery(logged=False) as batch:
            for document in group:
                document.save(batch=batch)
        stored += len(group)
    return stored
