"""What a job costs in requests and memory, and that nothing is capped."""

import gc
import weakref

import pytest

from cassorm import Session, bulk_load, exc, ref, sessionmaker
from cassorm.store.requests import Decide, SetIntent, SwapCatalog, SwapRow
from cassorm_tests.session.models import Crew, Memo, Sailor, count, row_of, store, waves


def test_requests_of_gets_and_updates(sessions, engine):
    names = [str(n) for n in range(20)]
    store(sessions, *(Sailor(id=id) for id in names))
    with sessions() as session, waves(engine) as sent:
        session.get(Sailor, "0").note = "one"
        assert list(map(len, sent)) == [1]
        session.commit()
        assert list(map(len, sent)) == [1, 1]
        sent.clear()
        for sailor in session.get_many(Sailor, names):
            sailor.age += 1
        session.commit()
    conditional = (Decide, SetIntent, SwapCatalog, SwapRow)
    assert sum(isinstance(request, conditional) for wave in sent for request in wave) == len(names)


def test_a_commit_of_ten_thousand_kibibytes(engine):
    sessions = sessionmaker(engine)
    store(sessions, *(Memo(text="x" * 1024) for _ in range(10_000)))
    assert count(sessions, Memo) == 10_000


def test_a_bulk_load_keeps_one_group_and_a_backref_loads_it_all(engine):
    alive, most = weakref.WeakSet(), 0

    def sailors():
        nonlocal most
        for number in range(1, 25_001):
            alive.add(sailor := Sailor(crew=ref(Crew, "c")))
            if number % 12_000 == 0:
                gc.collect()  # an entity and its collections are a cycle
                most = max(most, len(alive))
            yield sailor

    assert bulk_load(engine, [Crew(id="c")]) + bulk_load(engine, sailors()) == 25_001
    assert 0 < most <= 2_000
    with Session(engine) as session:
        assert len(set(session.get(Crew, "c").members)) == 25_000


def test_bulk_load_and_duplicates(engine):
    def load(text, names, **options):
        return bulk_load(engine, (Memo(id=id, text=text) for id in names), **options)

    def texts():
        return "".join(row.props["text"] if (row := row_of(engine, id)) else "-" for id in "abcd")

    assert load("1", "c") == 1
    with pytest.raises(exc.NotUnique, match="had done the first 2 entities") as caught:
        load("2", "abcd")
    assert (caught.value.loaded, texts()) == (2, "221-")
    assert (load("3", "abcdd", on_duplicate="skip"), texts()) == (1, "2213")
    assert (load("4", "bc", on_duplicate="replace"), texts()) == (2, "2443")
    assert bulk_load(engine, [Sailor(crew=Crew(id="never"))]) == 1
    assert row_of(engine, "never") is None
