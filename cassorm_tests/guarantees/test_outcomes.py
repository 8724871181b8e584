"""Lost replies: a commit returns, is refused, or says that it cannot tell."""

import pickle

import pytest
import sqlalchemy
from sqlalchemy import select

from cassorm.exc import CommitUnknown, Unavailable
from cassorm.store.requests import Decide, PutRow, SetIntent, SwapRow, Write
from cassorm_tests.guarantees.models import Login
from cassorm_tests.guarantees.wiretap import Wiretap


def insert(session):
    session.add(Login(visits=1))


def change_one(session):
    session.get(Login, "ada").visits += 1


def change_with_claim(session):
    change_one(session)
    session.get(Login, "ada").email = "new"


def is_commit_point(request):
    return isinstance(request, Decide | SwapRow) or (
        isinstance(request, Write) and isinstance(request.mutations[0], PutRow)
    )


def visits(sessions):
    with sessions() as session:
        return sum(session.scalars(select(Login.visits)))


@pytest.fixture
def tap(engine, store):
    store(Login(id="ada"))
    return Wiretap(engine)


each_path = pytest.mark.parametrize("work", [insert, change_one, change_with_claim])
delivered_or_not = pytest.mark.parametrize("delivered", [True, False], ids=["reply lost", "request lost"])


@each_path
@delivered_or_not
def test_one_loss_is_resolved_by_the_library(sessions, tap, work, delivered):
    tap.lose(is_commit_point, delivered=delivered, then_cut=False)
    sessions.run(work, attempts=1)
    tap.deliver_late(tap.lost)
    assert visits(sessions) == 1


@each_path
@delivered_or_not
def test_resolve_gives_an_answer_that_stays_true(sessions, tap, work, delivered):
    calls = []
    tap.lose(is_commit_point, delivered=delivered, then_cut=True)
    with pytest.raises(CommitUnknown, match="may or may not be stored") as error:
        sessions.run(lambda session: calls.append(work(session)))
    assert len(calls) == 1 and not isinstance(error.value, sqlalchemy.exc.DBAPIError)
    with pytest.raises(CommitUnknown) as still:
        error.value.resolve()
    assert "Nothing was stored" not in str(error.value) + str(still.value)
    lost = tap.lost
    tap.mend()
    stored = still.value.resolve()
    assert stored is (delivered or work is insert)  # an insert that cannot collide is simply sent again
    tap.deliver_late(lost)
    assert visits(sessions) == stored
    sessions.run(change_one)
    assert error.value.resolve() is stored
    assert visits(sessions) == stored + 1


def test_a_cut_before_the_commit_point_is_a_definite_error(sessions, store, tap):
    tap.lose(lambda request: isinstance(request, SetIntent), delivered=True, then_cut=True)
    with pytest.raises(Unavailable, match="Nothing was stored"):
        sessions.run(change_with_claim)
    tap.mend()
    store(Login(email="new"))
    assert visits(sessions) == 0


def test_where_the_row_no_longer_tells_resolve_does_not_guess(sessions, tap):
    tap.lose(is_commit_point, delivered=True, then_cut=True)
    with pytest.raises(CommitUnknown) as error:
        sessions.run(change_one)
    tap.mend()
    sessions.run(lambda session: session.delete(session.get(Login, "ada")))
    with pytest.raises(CommitUnknown, match="no longer tells"):
        error.value.resolve()
    with pytest.raises(CommitUnknown, match="Only the process"):
        pickle.loads(pickle.dumps(error.value)).resolve()
