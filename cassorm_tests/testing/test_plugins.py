"""The plugins, as a user's own run of pytest or Python meets them."""

import os
import subprocess
import sys

import pytest
from sqlalchemy import make_url

import cassorm
from cassorm.dev import tools
from cassorm_tests.conftest import skip_without_tools
from cassorm_tests.testing.models import Boot

USERS_TESTS = """
import pytest
from sqlalchemy import select
from cassorm import Entity, Mapped, Session, drop_all, field

class Note(Entity):
    text: Mapped[str] = field(unique=True)

@pytest.mark.parametrize("turn", range(3))
def test_each_is_alone(cassorm_session, cassorm_engine, turn):
    print("\\nSTORE", cassorm_engine.url.drivername, cassorm_engine.url.database)
    assert cassorm_session.scalars(select(Note)).all() == []
    cassorm_session.add(Note(id="same", text="same"))
    cassorm_session.commit()
    with Session(cassorm_engine) as other:
        assert other.get(Note, "same").text == "same"
    if turn == 0:
        drop_all(cassorm_engine)
"""

USERS_PROPERTY = """
from hypothesis import given, settings, strategies as st

@settings(max_examples=4, deadline=None)
@given(note=st.from_type(Note))
def test_each_example_is_alone(cassorm_stores, note):
    with cassorm_stores.session() as session:
        session.add(note)
        session.commit()
        assert session.scalars(select(Note.id)).all() == ["note-1"]
"""

WITHOUT_HYPOTHESIS = "import sys; sys.modules['hypothesis'] = None\n"


@pytest.fixture
def run(tmp_path):
    def run(source, *options):
        (tmp_path / "test_user.py").write_text(source)
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-qs", *options],
            cwd=tmp_path,
            env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
            capture_output=True,
            text=True,
            timeout=300,
        )
        return done.stdout + done.stderr

    return run


def stores_in(output):
    return [tuple(line.split(maxsplit=2)[1:]) for line in output.splitlines() if line.startswith("STORE")]


def test_the_default_is_embedded_and_leaves_no_file(run):
    output = run(USERS_TESTS + USERS_PROPERTY)
    assert "4 passed" in output
    assert [(kind, os.path.exists(path)) for kind, path in stores_in(output)] == [
        ("cassandra+embedded", False)
    ] * 3


def test_a_given_server_s_keyspace_is_left_alone(run, keyspaces, cql):
    with keyspaces.emptied() as url:
        precious = make_url(url).database
        engine = cassorm.create_engine(url)
        with cassorm.sessionmaker(engine).begin() as session:
            session.add(Boot(id="kept"))
        engine.dispose()
        output = run(USERS_TESTS + USERS_PROPERTY, f"--cassorm-store={url}")
        assert "4 passed" in output
        assert [row.id for row in cql.execute(f"SELECT id FROM {precious}.entitystore")] == ["kept"]
        assert {kind for kind, _ in stores_in(output)} == {"cassandra"}
        left = {row.keyspace_name for row in cql.execute("SELECT keyspace_name FROM system_schema.keyspaces")}
        assert not left & {name for _, name in stores_in(output)}


def test_a_file_named_in_the_configuration_is_left_alone_and_its_options_hold(run, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\ncassorm_store = cassandra+embedded:///real.db?table=t\n")
    source = "def test_it(cassorm_engine): assert cassorm_engine.url.query == {'table': 't'}"
    assert "1 passed" in run(source)
    assert not (tmp_path / "real.db").exists()


def test_a_node_is_launched(run):
    with skip_without_tools():
        tools.find_java("5.0.9")
    output = run(USERS_TESTS, "--cassorm-store=launch")
    assert "3 passed" in output
    assert {kind for kind, _ in stores_in(output)} == {"cassandra"}


@pytest.mark.parametrize(
    ("store", "message"),
    [("lanch", "Give 'embedded', 'launch'"), ("cassandra://me:hunter2@127.0.0.1?tsl=1", "no option 'tsl'")],
)
def test_a_wrong_store_is_explained_without_its_password(run, store, message):
    output = run("def test_it(cassorm_engine): pass", f"--cassorm-store={store}")
    assert message in output
    assert "hunter2" not in output


def test_neither_plugin_imports_cassorm_until_it_is_used(run):
    source = """
import sys
def test_it(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("cassorm")
    import hypothesis
    assert "cassorm_plugins.for_hypothesis" in sys.modules
    assert not {"cassorm", "sqlalchemy"} & set(sys.modules)
"""
    assert "1 passed" in run(source)


def test_without_hypothesis_the_fixtures_work_and_the_rest_names_the_extra(run):
    source = """
@pytest.mark.parametrize("name", ["entities", "graphs", "ModelMachine", "check_transactions"])
def test_it(name):
    with pytest.raises(ImportError, match=r"pip install 'cassorm.testing.'"):
        exec(f"from cassorm.testing import {name}")
"""
    assert "7 passed" in run(WITHOUT_HYPOTHESIS + USERS_TESTS + source, "-p", "no:hypothesispytest")
