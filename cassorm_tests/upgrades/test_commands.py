"""The commands on a store whose rows are of several releases."""

import io
import json

import pytest
from click.testing import CliRunner

import cassorm
from cassorm import Session, bulk_load, check, field, repair
from cassorm.cli import main
from cassorm.store.requests import DeleteEntry
from cassorm.transfer.exporting import export_lines
from cassorm.transfer.faults import BadFile
from cassorm.transfer.importing import import_file
from cassorm_tests.maintenance.raw import contents, now, store_of
from cassorm_tests.store.asking import write
from cassorm_tests.upgrades import first, second, third
from cassorm_tests.upgrades.test_steps import get
from cassorm_tests.upgrades.test_steps import release as counter

pytestmark = pytest.mark.usefixtures("brief_lease")


def mix(engine):
    bulk_load(engine, [first.Item(id="a", code="a", name="Axe", price=1.5, fax="1")])
    bulk_load(engine, [second.Item(id="b", sku="b", title="Bolt", price=20, slug="bolt", colour=None)])
    bulk_load(engine, [third.Item(id="c", sku="c", title="Cog", price=30, slug="cog")])


def mappers(release):
    return [release.Item.__mapper__, release.Shelf.__mapper__]


def exported(engine, release):
    export_lines(engine, mappers(release), output := io.BytesIO())
    return output.getvalue()


def test_export_gives_the_present_form_and_import_upgrades_nothing_again(engine):
    mix(engine)
    text = exported(engine, third)
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(each["$type"], each["sku"], each["price"], each["stock"], each["colour"]) for each in lines] == [
        ("shop.Product", "X-a", 150, 1, "grey"),
        ("shop.Product", "X-b", 20, 1, None),
        ("shop.Product", "c", 30, 0, "grey"),
    ]
    other = cassorm.create_engine("cassandra+embedded://")
    cassorm.create_all(other, [third.Item, third.Shelf])
    for each in other, engine:
        import_file(each, mappers(third), io.BytesIO(text), on_duplicate="replace")
        assert exported(each, third) == text
    other.dispose()


def test_import_refuses_a_line_that_lacks_a_step_or_has_one_too_many(engine):
    line = {"$type": "shop.Item", "id": "a", "sku": "a", "title": "Axe", "price": 2, "slug": "axe"}
    later = {"$stored": {"props": third.Item.__mapper__.upgrader.stamp}}
    for marks, fault in ({"$appversion": "1.0"}, "before the step"), (later, "steps that Item lacks"):
        with pytest.raises(BadFile, match=fault):
            import_file(engine, mappers(second), io.BytesIO(json.dumps(line | marks).encode()))
    import_file(engine, mappers(second), io.BytesIO(json.dumps(line).encode()))
    with Session(engine) as session:
        assert session.get_one(second.Item, "a").price == 2


def test_check_and_repair_judge_rows_by_their_present_form(engine):
    mix(engine)
    classes = [third.Item, third.Shelf]
    assert check(engine, classes).faults == 0
    [index] = [each.layout.id for each in third.Item.__mapper__.indexes if each.name == "ix_title"]
    entries = [entry for entry in contents(engine, "entries") if entry[0].startswith(index)]
    write(store_of(engine), *(DeleteEntry(partition, key, now()) for partition, key, _ in entries))
    assert check(engine, classes).found["missing entry"] == 3
    assert repair(engine, classes).faults == check(engine, classes).faults == 0


@pytest.mark.parametrize("url", ["embedded"], indirect=True)
def test_migrate_and_show(engine):
    def run(*line, status=0):
        environment = {"CASSORM_URL": str(engine.url), "CASSORM_MODELS": third.__name__}
        result = CliRunner().invoke(main, line, env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    mix(engine)
    assert "Item (stored as shop.Product): 3 stored" in run("show")
    assert "upgrade 3: run restock: pending" in run("show")
    assert "props.price: '1.5'" in run("show", "a")
    plan = run("migrate", "--dry-run")
    assert "upgrade shop.Product to 2.0: remove fax, deleting its values" in plan and "needs --drop" in plan
    assert "remove fax" in run("migrate", status=1)
    run("migrate", "--drop", "--request-life", "0")
    assert "upgrade 3: run restock: done" in run("show")
    assert "props.price: '150'" in run("show", "a")
    assert run("migrate") == "Nothing to do.\n"


def test_older_models_export_and_import_a_none_that_they_do_not_know(engine):
    old, new = counter(n=int), counter(n=int, note=(str | None, field(default="new")))
    bulk_load(engine, [new(id="a", n=1, note=None), old(id="b", n=2)])
    export_lines(engine, [old.__mapper__], output := io.BytesIO())
    import_file(engine, [old.__mapper__], io.BytesIO(output.getvalue()), on_duplicate="replace")
    assert [get(engine, new, id).note for id in "ab"] == [None, "new"]
