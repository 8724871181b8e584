import pytest

from cassorm import sessionmaker


@pytest.fixture
def sessions(engine):
    return sessionmaker(engine)


@pytest.fixture
def serializable(engine):
    return sessionmaker(engine, isolation_level="SERIALIZABLE")


@pytest.fixture
def store(sessions):
    """`store(*entities)` commits them together."""

    def store(*entities):
        with sessions.begin() as session:
            session.add_all(entities)

    return store
