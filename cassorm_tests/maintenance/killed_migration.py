"""A long run: `cassorm migrate` is killed and run again, under processes that write with old and new models.

`python -m cassorm_tests.maintenance.killed_migration`. test_live.py has the same in small, with threads.
"""

import collections
import contextlib
import importlib
import json
import multiprocessing
import random
import subprocess
import sys
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
from sqlalchemy import func, select

from cassorm import Session, bulk_load, create_all, create_engine
from cassorm.engine.dialect import database_of
from cassorm.exc import Conflict, NotUnique, SchemaError
from cassorm_tests.benchmarks.__main__ import scratch_engine
from cassorm_tests.maintenance import new_models, old_models

ROOT = Path(__file__).resolve().parents[2]
AGES = 5
WRITERS = [old_models, old_models, new_models, new_models]


def write(url, module, count, begun, stop):
    """Returns the outcomes, and by how much the acknowledged commits changed the number of members."""
    Member, engine, rng = importlib.import_module(module).Member, create_engine(url), random.Random()
    outcomes, growth = collections.Counter(), 0
    while not stop.wait(0.01):
        id, roll, email = f"m{rng.randrange(count)}", rng.random(), uuid.uuid4().hex
        try:
            with Session(engine) as session, session.begin():
                step = 1
                if roll < 0.2:
                    session.add(Member(email=email))
                elif (member := session.get(Member, id)) is None:
                    session.add(Member(id=id, email=email))
                elif roll < 0.35:
                    session.delete(member)
                    step = -1
                else:
                    member.email, member.age, step = email, rng.randrange(AGES), 0
            outcomes["stored"] += 1
            growth += step
            if outcomes["stored"] == 1:
                begun.release()
        except (Conflict, NotUnique, SchemaError) as error:
            outcomes[type(error).__name__] += 1
    engine.dispose()
    return outcomes, growth


@contextlib.contextmanager
def writing(url, count):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(WRITERS), context) as pool:
        begun, stop = manager.Semaphore(0), manager.Event()
        try:
            writers = [pool.submit(write, url, module.__name__, count, begun, stop) for module in WRITERS]
            assert all(begun.acquire(timeout=60) for _ in writers), "A writer has stored nothing."
            yield writers
        finally:
            stop.set()


def kill_midway(engine, command):
    """As soon as the run has saved its place once, which is a few seconds into its scan."""
    database = database_of(engine)
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            while process.poll() is None:
                time.sleep(0.2)
                database.run(database.client.catalog.load())
                if any(each.cursor for each in database.client.catalog.types["club.Member"].values()):
                    return
        finally:
            process.kill()
    raise click.ClickException("migrate ended before it could be killed. Give more --entities.")


def verify(engine, expected):
    """By queries, and so apart from `check`."""
    Member = new_models.Member
    with Session(engine) as session:
        members = session.scalars(select(Member).execution_options(yield_per=1000))
        ages = collections.Counter(member.age for member in members)
        assert ages.total() == expected, f"{ages.total():,} members are stored, not {expected:,}"
        for age, count in ages.items():
            counting = select(func.count()).select_from(Member).where(Member.age == age)
            assert "by_age" in session.explain(counting) and session.scalar(counting) == count


@click.command(context_settings={"show_default": True})
@click.option("--url", help="A running server, with its replication_factor; by default one is launched.")
@click.option("--nodes", default=1, help="Nodes to launch; each holds a replica.")
@click.option("--entities", default=100_000)
def main(url, nodes, entities):
    """Build two indexes and a unique constraint under writers, and kill `migrate` on the way."""
    started = time.monotonic()

    def say(text):
        click.echo(f"{time.monotonic() - started:5.0f} s  {text}")

    with scratch_engine(url, nodes, "v1") as engine:
        url = engine.url.render_as_string(hide_password=False)
        program = Path(sys.executable).with_name("cassorm")
        options = ["--url", url, "--models", new_models.__name__]
        Old = old_models.Member
        create_all(engine, [Old])
        bulk_load(engine, (Old(id=f"m{n}", email=f"{n}@x", age=n % AGES) for n in range(entities)))
        say(f"{entities:,} members are stored")
        with writing(url, entities) as writers:
            kill_midway(engine, [program, "migrate", *options])
            say("migrate is killed")
            subprocess.run([program, "migrate", *options], cwd=ROOT, check=True)
            say("migrate is done; checking under the writers")
            subprocess.run([program, "check", *options], cwd=ROOT, check=True)
        for module, writer in zip(WRITERS, writers, strict=True):
            outcomes, _ = writer.result()
            say(f"a writer of {module.__name__.rpartition('.')[2]}: {dict(outcomes)}")
            assert outcomes["stored"] and bool(outcomes["SchemaError"]) == (module is old_models)
        report = json.loads(subprocess.check_output([program, "check", *options, "--json"], cwd=ROOT))
        say(f"check, with the writers stopped: {report['faults']} faults; notes: {report['found']}")
        # A commit that is refused leaves marks, for readers to settle.
        refused = sum(writer.result()[0]["Conflict"] for writer in writers)
        assert report["found"].keys() <= {"unsure entry"} and sum(report["found"].values()) <= 6 * refused
        verify(engine, entities + sum(writer.result()[1] for writer in writers))
        say("every acknowledged insert and delete is counted, and the new index agrees with a scan")


if __name__ == "__main__":
    main()
