"""What the caller of `commit()` waits for. These are the figures of docs/guarantees.md."""

import pytest
from sqlalchemy import func, select

from cassorm import UniquenessConstraint, ref
from cassorm.store.requests import Decide, ReadCatalog, SetIntent, SwapRow
from cassorm_tests.guarantees.models import Login, Medic, Ward
from cassorm_tests.guarantees.wiretap import Wiretap

MANY = [f"m{number}" for number in range(40)]


def edit(ids, **values):
    def work(session):
        for medic in session.get_many(Medic, ids):
            for name, value in values.items():
                setattr(medic, name, value)

    return work


def edit_login(session):
    session.get(Login, "ada").visits += 1


def edit_both_logins(session):
    for login in session.get_many(Login, ["ada", "eve"]):
        login.visits += 1


def guard_and_edit(session):
    session.get(Medic, "a", with_for_update=True)
    edit_login(session)


def count_and_edit(session):
    session.scalar(select(func.count()).select_from(Medic).where(Medic.shift == "night"))
    edit_login(session)


def read(session):
    session.get(Medic, "a")


# The transaction, whether it is SERIALIZABLE, and its commit's round trips, requests and conditional writes.
COSTS = {
    "read": (read, False, (0, 0, 0)),
    "insert": (lambda session: session.add(Login()), False, (1, 1, 0)),
    "insert, indexed": (lambda session: session.add(Medic()), False, (2, 2, 0)),
    "change": (edit_login, False, (1, 1, 1)),
    "change, indexed": (edit(["a"], shift="night"), False, (2, 2, 1)),
    "insert ten": (lambda session: session.add_all(Login() for _ in range(10)), False, (3, 3, 1)),
    "insert, chosen id": (lambda session: session.add(Login(id="bob")), False, (3, 4, 2)),
    "delete": (lambda session: session.delete(session.get(Login, "ada")), False, (2, 2, 1)),
    "insert, unique": (lambda session: session.add(Login(email="b")), False, (3, 5, 2)),
    "change, unique": (lambda session: setattr(session.get(Login, "eve"), "email", "b"), False, (4, 8, 4)),
    "change three, indexed": (edit(list("abc"), shift="night"), False, (2, 4, 3)),
    "change two": (edit_both_logins, False, (1, 2, 2)),
    "change and insert": (lambda session: (edit_login(session), session.add(Login())), False, (2, 2, 1)),
    "change forty, indexed": (edit(MANY, shift="night"), False, (3, 44, 41)),
    "insert, with a parent": (
        lambda session: session.add(Medic(ward=session.get(Ward, "w"))),
        False,
        (4, 4, 1),
    ),
    "change a parent": (lambda session: edit(["a"], ward=session.get(Ward, "w"))(session), False, (4, 6, 2)),
    "insert, with a ref": (lambda session: session.add(Medic(ward=ref(Ward, "w"))), False, (2, 2, 0)),
    "delete a parent": (lambda session: session.delete(session.get(Ward, "w")), False, (5, 7, 2)),
    "guard and change": (guard_and_edit, False, (3, 6, 3)),
    "serializable read": (read, True, (1, 1, 0)),
    "serializable change": (edit_login, True, (1, 1, 1)),
    "serializable count and change": (count_and_edit, True, (7, 8, 2)),
    "serializable read and change": (lambda session: (read(session), edit_login(session)), True, (4, 5, 2)),
}


def cost(tap, action):
    tap.waves.clear()
    action()
    waves = [wave for wave in tap.waves if not isinstance(wave[0], ReadCatalog)]
    requests = [request for wave in waves for request in wave]
    return len(waves), len(requests), sum(isinstance(each, SwapRow | SetIntent | Decide) for each in requests)


@pytest.mark.parametrize("name", COSTS)
def test_a_commit(engine, sessions, serializable, store, name):
    work, is_serializable, expected = COSTS[name]
    store(Login(id="ada"), Login(id="eve", email="e"), *(Medic(id=id) for id in [*"abc", *MANY]))
    store(Ward(id="w"))
    tap = Wiretap(engine)
    with (serializable if is_serializable else sessions)() as session:
        work(session)
        assert cost(tap, session.commit) == expected


def test_a_uniqueness_constraint(engine):
    tap = Wiretap(engine)
    constraint = UniquenessConstraint(engine, [("a", "1"), ("b", "2")])
    assert [cost(tap, constraint.acquire), cost(tap, constraint.release)] == [(3, 5, 3), (4, 7, 3)]
