"""Chinook's invoices with their lines, tracks and albums: relationships against hand-written loading."""

import importlib.util
import sys
from pathlib import Path
from unittest import mock

from sqlalchemy import inspect, select

from cassorm import Session, sessionmaker
from cassorm.engine.dialect import database_of
from cassorm_tests.benchmarks import peers
from cassorm_tests.benchmarks.models import in_session
from cassorm_tests.benchmarks.timing import Work

EXAMPLE = Path(__file__).resolve().parents[2] / "docs" / "examples" / "chinook.py"
IDS = [str(number) for number in range(1, 101)]


def work(engine, path, ours, coodie):
    spec = importlib.util.spec_from_file_location("chinook", EXAMPLE)
    chinook = sys.modules["chinook"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(chinook)
    chinook.load(engine, path)
    with Session(engine) as session:
        for model, document in [
            (chinook.Invoice, peers.Invoice),
            (chinook.InvoiceLine, peers.Line),
            (chinook.Track, peers.Track),
            (chinook.Album, peers.Album),
        ]:
            document.sync_table()
            peers.save_in_batches((_copy(each, document) for each in session.scalars(select(model))), 20)

    def by_relationships(session, serial, ids=IDS):
        invoices = session.get_many(chinook.Invoice, ids)
        return sum(len(line.track.album.title) for invoice in invoices for line in invoice.lines)

    def by_hand(serial):
        invoices = peers.Invoice.find(id__in=IDS).all()
        lines = peers.Line.find(invoice__in=[invoice.id for invoice in invoices]).all()
        tracks = {
            each.id: each for each in peers.Track.find(id__in=list({line.track for line in lines})).all()
        }
        albums = peers.Album.find(id__in=list({track.album for track in tracks.values()})).all()
        titles = {album.id: album.title for album in albums}
        return sum(len(titles[tracks[line.track].album]) for line in lines)

    trips = [_round_trips(engine, by_relationships, ids) for ids in (IDS[:10], IDS)]
    print(
        f"Round trips for 10 and for 100 invoices with lines, tracks and albums: {trips[0]} and {trips[1]}\n"
    )
    ways = {ours: in_session(sessionmaker(engine), by_relationships), coodie: by_hand}
    return Work("100 invoices with lines, tracks and albums", ways, by_hand(0), 5)


def _round_trips(engine, load, ids):
    """The waves of requests that the caller waits for, one after another."""
    database = database_of(engine)
    database.background.drain()
    database.run(database.client.catalog.load())
    with mock.patch.object(database.store, "execute", wraps=database.store.execute) as execute:
        load(Session(engine), 0, ids)
    return execute.call_count


def _copy(entity, document):
    ids = inspect(entity).ids
    fields = {name: ids[name] if name in ids else getattr(entity, name) for name in document.model_fields}
    return document(**fields | ({"billing": repr(entity.billing)} if "billing" in fields else {}))
