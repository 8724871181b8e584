"""A user's module, for type checkers to read. Each `ignore` marks an error that they must find."""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true

from __future__ import annotations

from typing import assert_type

from sqlalchemy import func, select, update

from cassorm import (
    Entity,
    Mapped,
    Page,
    Session,
    backref,
    create_all,
    evolve,
    field,
    relationship,
    sessionmaker,
)
from cassorm.asyncio import AsyncSession, async_sessionmaker, create_async_engine


class Shelf(Entity):
    books: Mapped[list[Book]] = backref("shelf")


class Book(Entity):
    title: Mapped[str] = field(unique=True)
    pages: Mapped[int] = field(default=0)
    shelf: Mapped[Shelf | None] = relationship(default=None)


def blocking(session: Session, sessions: sessionmaker) -> None:
    books = select(Book).where(Book.pages > 1).order_by(Book.title.desc())
    assert_type(session.get(Book, "b"), Book | None)
    assert_type(session.get_many(Book, ["b"]), list[Book | None])
    assert_type(session.scalars(books).one(), Book)
    assert_type(session.scalar(books), Book | None)
    assert_type(session.scalar(select(func.count())), int | None)
    assert_type(session.execute(books).scalar_one(), Book)
    title, pages = session.execute(select(Book.title, Book.pages)).tuples().one()
    assert_type((title, pages), tuple[str, int])
    assert_type(session.paginate(books), Page[Book])
    assert_type(session.paginate(select(Book.title)).items, list[str])
    assert_type(sessions.run(lambda session: session.get_one(Book, "b")), Book)
    assert_type(evolve(session.merge(Book(title="t")), pages=2).shelf, Shelf | None)
    session.execute(update(Book).values(pages=Book.pages + 1))

    session.scalars(books).one().titel = "t"  # type: ignore
    print(session.paginate(books).items[0].titel)  # type: ignore
    select(Book.titel)  # type: ignore
    Book(title="t", pagse=1)  # type: ignore
    Book(title="t").pages = "many"  # type: ignore


async def awaited(session: AsyncSession, sessions: async_sessionmaker) -> None:
    books = select(Book)
    create_all(create_async_engine("cassandra+embedded://"))
    assert_type(await session.get(Book, "b"), Book | None)
    assert_type(await session.get_many(Book, ["b"]), list[Book | None])
    assert_type((await session.scalars(books)).one(), Book)
    assert_type(await session.scalar(books), Book | None)
    assert_type((await session.execute(books)).scalar_one(), Book)
    title, pages = (await session.execute(select(Book.title, Book.pages))).tuples().one()
    assert_type((title, pages), tuple[str, int])
    assert_type(await session.paginate(books), Page[Book])
    assert_type(await sessions.run(lambda session: session.get_one(Book, "b")), Book)
    async for book in await session.stream_scalars(books):
        assert_type(book, Book)
        print(book.titel)  # type: ignore
