"""The pytest plugin. Every run of pytest loads it, so cassorm itself is imported only by a fixture."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from cassorm import Session
    from cassorm.testing.stores import Stores

_HELP = "where cassorm's fixtures keep their data: embedded (the default), launch, or a cassandra:// URL"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("cassorm").addoption("--cassorm-store", metavar="STORE", help=_HELP)
    parser.addini("cassorm_store", _HELP, default="embedded")


@pytest.fixture(scope="session")
def cassorm_stores(pytestconfig: pytest.Config) -> Iterator[Stores]:
    """Lends empty stores. In a Hypothesis test, write `with cassorm_stores.engine() as engine:`."""
    from sqlalchemy.exc import ArgumentError

    from cassorm.testing.stores import Stores

    given = pytestconfig.getoption("cassorm_store")
    try:
        stores = Stores(pytestconfig.getini("cassorm_store") if given is None else given)
    except ArgumentError as error:  # a traceback would show the URL, and so its password
        raise pytest.fail.Exception(f"--cassorm-store: {error}", pytrace=False) from None
    with stores:
        yield stores


@pytest.fixture
def cassorm_engine(cassorm_stores: Stores) -> Iterator[Engine]:
    """An engine on an empty store that no other test sees."""
    with cassorm_stores.engine() as engine:
        yield engine


@pytest.fixture
def cassorm_session(cassorm_engine: Engine) -> Iterator[Session]:
    """A session on `cassorm_engine`. Its commits are real."""
    from cassorm import Session

    with Session(cassorm_engine) as session:
        yield session
