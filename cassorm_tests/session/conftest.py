"""Behaviour tests get every session from `sessions`, so that one suite serves every kind of session."""

import contextlib

import pytest

from cassorm import sessionmaker
from cassorm_tests.asyncio.adapter import BlockingMaker, Loops


@pytest.fixture(params=["blocking", "awaited"])
def sessions(request, engine):
    if request.param == "blocking":
        yield sessionmaker(engine)
        return
    if request.node.get_closest_marker("blocking"):
        pytest.skip("Only a blocking session does this.")
    with contextlib.closing(Loops()) as loops:
        yield BlockingMaker(engine, loops.wait)
