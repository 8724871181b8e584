"""Move the Chinook music store from its SQLite file into cassorm, and ask it some questions.

    python chinook.py chinook.sqlite [--url cassandra://127.0.0.1/chinook?replication_factor=1]

Chinook is Luis Rocha's sample database, under the MIT licence. Running this again replaces nothing: it
finds the store loaded, and only asks.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime as dt
import sqlite3
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs
from sqlalchemy import Engine, Index, func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import selectinload

from cassorm import Entity, Mapped, Session, backref, create_all, create_engine, field, ref, relationship


@attrs.frozen
class Address:
    street: str
    city: str
    state: str | None
    country: str
    postal_code: str | None


# Each table numbers its rows from 1, so each class takes a space of ids of its own.


class Artist(Entity, id_prefix="artist:"):
    name: Mapped[str] = field(index=True)
    albums: Mapped[list[Album]] = backref("artist", order_by="Album.title")


class Album(Entity, id_prefix="album:"):
    title: Mapped[str]
    artist: Mapped[Artist] = relationship()
    tracks: Mapped[list[Track]] = backref("album")


class Genre(Entity, id_prefix="genre:"):
    name: Mapped[str] = field(unique=True)


class MediaType(Entity, id_prefix="media:"):
    name: Mapped[str] = field(unique=True)


class Track(Entity, id_prefix="track:"):
    name: Mapped[str]
    composer: Mapped[str | None]
    milliseconds: Mapped[int] = field(index=True)
    size: Mapped[int]
    price: Mapped[Decimal]
    album: Mapped[Album] = relationship()
    genre: Mapped[Genre] = relationship(index=True)
    media_type: Mapped[MediaType] = relationship()


class Playlist(Entity, id_prefix="playlist:"):
    name: Mapped[str]
    tracks: Mapped[list[Track]] = relationship(factory=list)  # no join table


class Person(Entity, abstract=True):
    first_name: Mapped[str]
    last_name: Mapped[str]
    email: Mapped[str] = field(unique=True)
    phone: Mapped[str | None]
    fax: Mapped[str | None]
    address: Mapped[Address]


class Employee(Person, id_prefix="employee:"):
    title: Mapped[str]
    born: Mapped[dt.date]
    hired: Mapped[dt.date]
    manager: Mapped[Employee | None] = relationship(default=None)
    reports: Mapped[list[Employee]] = backref("manager", order_by="Employee.last_name")


class Customer(Person, id_prefix="customer:"):
    company: Mapped[str | None]
    contacts: Mapped[dict[str, Employee]] = relationship(factory=dict, index=True)  # by role
    invoices: Mapped[list[Invoice]] = backref("customer")


class Invoice(Entity, id_prefix="invoice:"):
    date: Mapped[dt.datetime] = field(index=True)
    billing: Mapped[Address]
    total: Mapped[Decimal]
    customer: Mapped[Customer] = relationship()
    lines: Mapped[list[InvoiceLine]] = backref("invoice", cascade="all, delete-orphan")

    __table_args__ = (Index("by_customer", "customer", "date", cassandra_covering=True),)


class InvoiceLine(Entity, id_prefix="line:"):
    price: Mapped[Decimal]
    quantity: Mapped[int]
    invoice: Mapped[Invoice] = relationship()
    track: Mapped[Track] = relationship()


MODELS = [Artist, Album, Genre, MediaType, Track, Playlist, Person, Invoice, InvoiceLine]


def money(amount: float) -> Decimal:
    return Decimal(f"{amount:.2f}")


def address(row: sqlite3.Row, prefix: str = "") -> Address:
    return Address(*(row[prefix + part] for part in ("Address", "City", "State", "Country", "PostalCode")))


def person(row: sqlite3.Row) -> dict[str, Any]:
    return {
        "first_name": row["FirstName"],
        "last_name": row["LastName"],
        "email": row["Email"],
        "phone": row["Phone"],
        "fax": row["Fax"],
        "address": address(row),
    }


def read(source: sqlite3.Connection) -> list[Entity]:
    def rows(table: str) -> list[tuple[str, sqlite3.Row]]:
        return [(str(row[0]), row) for row in source.execute(f"SELECT * FROM {table} ORDER BY 1, 2")]

    playlists = {id: Playlist(id=id, name=row["Name"]) for id, row in rows("Playlist")}
    for id, row in rows("PlaylistTrack"):
        playlists[id].tracks.append(ref(Track, str(row["TrackId"])))
    return [
        *playlists.values(),
        *(Artist(id=id, name=row["Name"]) for id, row in rows("Artist")),
        *(Genre(id=id, name=row["Name"]) for id, row in rows("Genre")),
        *(MediaType(id=id, name=row["Name"]) for id, row in rows("MediaType")),
        *(
            Album(id=id, title=row["Title"], artist=ref(Artist, str(row["ArtistId"])))
            for id, row in rows("Album")
        ),
        *(
            Track(
                id=id,
                name=row["Name"],
                composer=row["Composer"],
                milliseconds=row["Milliseconds"],
                size=row["Bytes"],
                price=money(row["UnitPrice"]),
                album=ref(Album, str(row["AlbumId"])),
                genre=ref(Genre, str(row["GenreId"])),
                media_type=ref(MediaType, str(row["MediaTypeId"])),
            )
            for id, row in rows("Track")
        ),
        *(
            Employee(
                id=id,
                **person(row),
                title=row["Title"],
                born=dt.datetime.fromisoformat(row["BirthDate"]).date(),
                hired=dt.datetime.fromisoformat(row["HireDate"]).date(),
                manager=row["ReportsTo"] and ref(Employee, str(row["ReportsTo"])),
            )
            for id, row in rows("Employee")
        ),
        *(
            Customer(
                id=id,
                **person(row),
                company=row["Company"],
                contacts={"support": ref(Employee, str(row["SupportRepId"]))},
            )
            for id, row in rows("Customer")
        ),
        *(
            Invoice(
                id=id,
                date=dt.datetime.fromisoformat(row["InvoiceDate"]),
                billing=address(row, "Billing"),
                total=money(row["Total"]),
                customer=ref(Customer, str(row["CustomerId"])),
            )
            for id, row in rows("Invoice")
        ),
        *(
            InvoiceLine(
                id=id,
                price=money(row["UnitPrice"]),
                quantity=row["Quantity"],
                invoice=ref(Invoice, str(row["InvoiceId"])),
                track=ref(Track, str(row["TrackId"])),
            )
            for id, row in rows("InvoiceLine")
        ),
    ]


def load(engine: Engine, path: Path) -> int:
    """Store the whole shop in one commit, unless it is there. Returns how many entities that stored."""
    with contextlib.closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)) as source:
        source.row_factory = sqlite3.Row
        entities = read(source)
    create_all(engine, MODELS)
    with Session(engine, usecase="Import Chinook") as session, session.begin():
        if session.get(Artist, "1") is not None:
            return 0
        session.add_all(entities)
    return len(entities)


def answers(session: Session) -> dict[str, Any]:
    def count(model: type[Entity], *conditions: Any) -> int:
        return session.scalars(select(func.count()).select_from(model).where(*conditions)).one()

    jazz = session.scalars(select(Genre).where(Genre.name == "Jazz")).one()
    queen = session.scalars(select(Artist).where(Artist.name == "Queen")).one()
    grunge = session.scalars(select(Playlist).where(Playlist.name == "Grunge")).one()
    jane = session.scalars(select(Person).where(Person.email == "jane@chinookcorp.com")).one()
    longest = select(Track.name).order_by(Track.milliseconds.desc()).limit(3)
    latest = (
        select(Invoice).where(Invoice.customer == ref(Customer, "1")).order_by(Invoice.date.desc()).limit(3)
    )
    in_2024 = (Invoice.date >= dt.datetime(2024, 1, 1), Invoice.date < dt.datetime(2025, 1, 1))

    sales: Counter[str] = Counter()
    for invoice in session.scalars(select(Invoice).where(*in_2024).options(selectinload(Invoice.lines))):
        for line in invoice.lines:  # the first track, album and artist that is touched loads all the others
            sales[line.track.album.artist.name] += line.quantity

    return {
        "Tracks": count(Track),
        "Jazz tracks": count(Track, Track.genre == jazz),
        "Tracks of five to six minutes": count(Track, Track.milliseconds.between(300_000, 360_000)),
        "Longest tracks": session.scalars(longest).all(),
        "Albums by Queen": [album.title for album in queen.albums],
        "Artists on the Grunge playlist": sorted({track.album.artist.name for track in grunge.tracks}),
        "Places on all playlists": sum(len(each.tracks) for each in session.scalars(select(Playlist))),
        "Customers whom Jane supports": count(Customer, Customer.contacts.contains(jane)),
        "Customers in Brazil": count(Customer, Customer.address["country"] == "Brazil"),
        "Who reports to the general manager": [
            each.last_name for each in session.get_one(Employee, "1").reports
        ],
        "Latest invoices of customer 1": [invoice.id for invoice in session.scalars(latest)],
        "Revenue in 2024": session.scalar(select(func.sum(Invoice.total)).where(*in_2024)),
        "Best sellers of 2024": sorted(sales, key=lambda name: (-sales[name], name))[:3],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Move the Chinook music store into cassorm, and query it.")
    parser.add_argument("path", type=Path, help="Chinook's SQLite file")
    parser.add_argument("--url", default="cassandra+embedded://", help="the store; by default, memory")
    arguments = parser.parse_args()
    try:
        engine = create_engine(arguments.url)
        print(f"Stored {load(engine, arguments.path):,} entities.")
        with Session(engine) as session:
            for question, answer in answers(session).items():
                print(f"{question}: {'; '.join(answer) if isinstance(answer, list) else answer}")
    except sqlite3.Error as error:
        parser.exit(
            1, f"{arguments.path} cannot be read ({error}). Give the path of Chinook's SQLite file.\n"
        )
    except SQLAlchemyError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
