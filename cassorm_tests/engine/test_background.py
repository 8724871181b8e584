"""The work that commits leave behind shares its requests."""

from unittest import mock

from cassorm import Session
from cassorm.engine.dialect import database_of
from cassorm.store.requests import ReadCatalog, ReadRows, Write
from cassorm_tests.session.models import Memo


def test_the_applies_of_many_commits_take_three_waves(engine):
    database, ids, tasks = database_of(engine), [str(number) for number in range(10)], []
    with Session(engine) as session, session.begin():
        session.add_all(Memo(id=id, text="old") for id in ids)
    database.background.drain()
    with mock.patch.object(database.client, "defer", tasks.append):
        for pair in zip(ids[::2], ids[1::2], strict=True):
            with Session(engine) as session, session.begin():
                for memo in session.get_many(Memo, pair):
                    memo.text = f"new {memo.id}"
    read_twice = database.client.ask(ReadRows(ids[:2]))
    with (
        mock.patch.object(database.store, "execute", wraps=database.store.execute) as execute,
        mock.patch.object(database.background, "_waiting", [*tasks, read_twice]),
    ):
        database.background.drain()
    waves = [call.args[0] for call in execute.call_args_list]
    kinds = [[type(request) for request in wave if type(request) is not ReadCatalog] for wave in waves]
    assert kinds == [[Write, ReadRows], [Write], [Write]]
    stored = database.store.execute([ReadRows(ids)])[0].values()
    assert {(row.props["text"], row.intent) for row in stored} == {(f"new {id}", None) for id in ids}
