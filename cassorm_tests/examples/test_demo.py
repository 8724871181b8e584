import subprocess
import sys

from sqlalchemy import func, select

from cassorm import Entity, Mapped, Session


class Bystander(Entity):
    name: Mapped[str]


def demo(*arguments, cwd):
    command = [sys.executable, "-m", "cassorm", "demo", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=120)


def check_story(run):
    assert (run.returncode, run.stderr) == (0, "")
    commit, query, race = run.stdout.split("\n\n")
    assert "has 4 alerts" in commit
    assert [line.split()[1] for line in query.splitlines()[1:3]] == ["CRITICAL", "MAJOR"]
    assert "by_state_severity" in query and "MINOR" not in query
    assert "Conflict" in race and "ACKNOWLEDGED" in race.splitlines()[-1]


def test_the_demo_needs_no_server_and_leaves_no_file(tmp_path):
    check_story(demo(cwd=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_the_demo_leaves_a_store_s_own_data_alone(url, engine, tmp_path):
    with Session(engine) as session, session.begin():
        session.add(Bystander(name="kept"))
    check_story(demo("--url", url, cwd=tmp_path))
    with Session(engine) as session:
        assert session.scalar(select(func.count()).select_from(Bystander)) == 1


def test_a_bad_url_gets_a_message_and_no_traceback(tmp_path):
    run = demo("--url", "postgresql://localhost/alerts", cwd=tmp_path)
    assert run.returncode == 1
    assert "cassandra://" in run.stderr and "Traceback" not in run.stderr
