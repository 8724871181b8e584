"""Chinook's invoices with their lines, tracks and albums: relationships against hand-written loading."""

import importlib.util
import sys
from pathlib import Path

from sqlalchemy import inspect, select

from cassorm import Session, sessionmaker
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
            peers.save_in_batches((_copy(each, document) for each in session.scalars(select(model))), 20)

    def by_relationships(session, serial):
        invoices = session.get_many(chinook.Invoice, IDS)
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

    ways = {ours: in_session(sessionmaker(engine), by_relationships), coodie: by_hand}
    return Work("100 invoices with lines, tracks and albums", ways, by_hand(0), 5)


def _copy(entity, document):
    ids = inspect(entity).ids
    fields = {name: ids[name] if name in ids else getattr(entity, name) for name in document.model_fields}
    return document(**fields | ({"billing": repr(entity.billing)} if "billing" in fields else {}))
