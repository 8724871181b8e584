"""A property test that finds a write skew. Run it with `pytest -s docs/examples/test_write_skew.py`.

A ward must always have a doctor on call. `go_off_call` checks that, and is right as long as it runs alone.
"""

from functools import partial

import pytest
from sqlalchemy import func, select

from cassorm import Entity, Mapped, field
from cassorm.testing import BrokenInvariant, check_transactions


class Doctor(Entity):
    on_call: Mapped[bool] = field(index=True)


def count_on_call(session):
    return session.scalar(select(func.count()).select_from(Doctor).filter_by(on_call=True))


def go_off_call(session, doctor):
    # The bug: this relies on rows that it does not write, and by default only written rows can conflict.
    if count_on_call(session) >= 2:
        session.get_one(Doctor, doctor).on_call = False


def go_on_call(session, doctor):
    session.get_one(Doctor, doctor).on_call = True


def two_doctors(session):
    session.add_all([Doctor(id="day", on_call=True), Doctor(id="night", on_call=True)])


def someone_is_on_call(session):
    assert count_on_call(session) >= 1, "nobody is on call"


TRANSACTIONS = [partial(go, doctor=id) for go in (go_off_call, go_on_call) for id in ("day", "night")]


def test_the_ward_can_be_left_without_a_doctor():
    with pytest.raises(BrokenInvariant, match="nobody is on call") as broken:
        check_transactions(TRANSACTIONS, setup=two_doctors, invariant=someone_is_on_call)
    print(broken.value)


def test_serializable_transactions_keep_a_doctor_on_call():
    check_transactions(
        TRANSACTIONS, setup=two_doctors, invariant=someone_is_on_call, isolation_level="SERIALIZABLE"
    )
