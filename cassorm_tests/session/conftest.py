"""Behaviour tests get every session from `sessions`, so that one suite serves every kind of session."""

import pytest

from cassorm import sessionmaker


@pytest.fixture
def sessions(engine):
    return sessionmaker(engine)
