"""Kill clients and nodes, then audit the store: python -m cassorm_tests.guarantees.faults --help"""

import contextlib
import itertools
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait
from pathlib import Path
from unittest import mock

import click
from sqlalchemy import select

from cassorm import create_all, create_engine, sessionmaker
from cassorm.dev import LocalCluster
from cassorm.dev.node import start_together
from cassorm_tests.guarantees import workload
from cassorm_tests.guarantees.audit import audit, read_journals
from cassorm_tests.guarantees.processes import context
from cassorm_tests.guarantees.workload import Baton, Purse, Tally

CLUSTER = {"nodes": 3, "durable": True, "heap": "512m", "jvm_options": ["-XX:TieredStopAtLevel=1"]}
STEADY_CLIENTS, DOOMED_CLIENTS = 3, 2

PROMPT = 4 * workload.TIMEOUT
"""`timeout` bounds each step of a transaction, and a few may run out in turn."""


class Trial:
    """Clients work while the `with` block runs; the methods that take nodes are the faults."""

    def __init__(self, url, directory, seed, pause):
        self.url, self.directory, self.pause = url, directory, pause
        self.rng = random.Random(seed)
        self.windows = []  # nodes down, from, until
        self.exits, self._polling = [], threading.Lock()
        self.faults = Counter()

    def __enter__(self):
        with self._engine() as engine:
            create_all(engine, workload.MODELS)
            with sessionmaker(engine).begin() as session:
                session.add_all(
                    Purse(id=id, balance=workload.OPENING_BALANCE, group=0) for id in workload.ACCOUNTS
                )
                session.add_all(Tally(id=id) for id in workload.TALLIES)
                session.add(Baton(group=0))
        self._keepers = ThreadPoolExecutor(STEADY_CLIENTS + DOOMED_CLIENTS)
        self._kept = [
            self._keepers.submit(self._keep_client, slot, random.Random(self.rng.random()))
            for slot in range(STEADY_CLIENTS + DOOMED_CLIENTS)
        ]
        return self

    def __exit__(self, *error):
        (self.directory / "stop").touch()
        for keeper in self._kept:
            keeper.result()
        self._keepers.shutdown()

    @contextlib.contextmanager
    def _engine(self):
        engine = create_engine(self.url, timeout=60)
        try:
            yield engine
        finally:
            engine.dispose()

    def _keep_client(self, slot, rng):
        for generation in itertools.count():
            if (self.directory / "stop").exists():
                return
            life = rng.randint(3, 20) if slot < DOOMED_CLIENTS else -1
            journal = self.directory / f"{slot}-{generation}.journal"
            client = context.Process(
                target=workload.serve, args=(self.url, journal, rng.random(), life, self.pause)
            )
            # Starting a process polls all the others, and of two threads that poll one, only one is told.
            with self._polling:
                client.start()
            wait([client.sentinel])
            with self._polling:
                client.join()
            self.exits.append(client.exitcode)

    def await_commits(self, count, seconds=90):
        """Wait until this many commits have been begun and stored from now on, or the time is up."""
        start = time.monotonic()
        while (
            time.monotonic() < start + seconds
            and self._stored_within(read_journals(self.directory), start, float("inf")) < count
        ):
            for keeper in self._kept:
                if keeper.done():
                    keeper.result()  # raises whatever kept a client from starting
            time.sleep(0.5)

    @staticmethod
    def _stored_within(commits, start, end):
        return sum(
            each.outcome == "stored" and start < each.begun and each.ended < end for each in commits.values()
        )

    @contextlib.contextmanager
    def _down(self, count):
        start = time.monotonic()
        yield
        self.windows.append((count, start, time.monotonic()))

    def pause_one(self, nodes):
        nodes[0].pause()
        with self._down(1):
            self.await_commits(25)
        nodes[0].resume()

    def kill_one(self, nodes):
        nodes[0].kill()
        with self._down(1):
            self.await_commits(40)
        nodes[0].start()

    def lose_quorum(self, nodes):
        nodes[0].kill()
        with self._down(1):
            self.await_commits(15)
        nodes[1].pause()
        with self._down(2):
            time.sleep(2.5 * workload.TIMEOUT)
        nodes[1].resume()
        nodes[0].start()

    def kill_all(self, nodes):
        for node in nodes[:2]:
            node.kill()
        with self._down(2):
            time.sleep(2.5 * workload.TIMEOUT)
        nodes[2].kill()
        start_together(nodes)

    def stutter(self, nodes):
        """Pauses on both sides of the server's timeouts, so that requests land after they were given up."""
        for _ in range(6):
            paused = self.rng.sample(nodes, self.rng.choice([1, 2, 2]))
            for node in paused:
                node.pause()
            time.sleep(self.rng.uniform(0.2, 1.5 * workload.TIMEOUT))
            for node in paused:
                node.resume()
            time.sleep(self.rng.uniform(0.5, 2))

    def inflict(self, fault, nodes):
        fault(self.rng.sample(nodes, len(nodes)))
        self.faults[fault.__name__] += 1
        self.await_commits(20)

    def verdict(self, least, prompt=PROMPT):
        """Counts of what happened, and a line for each broken promise. Each kind needs `least` commits."""
        commits = read_journals(self.directory)
        with self._engine() as engine:
            broken = audit(engine, commits)
            # Writers settle what dead clients left undecided, which must change nothing that anyone was told.
            sessionmaker(engine).run(_lock_shared_rows)
            broken += [fault for fault in audit(engine, commits) if fault not in broken]
        kinds = Counter(each.kind for each in commits.values() if each.stored)
        broken += [
            f"Only {kinds[kind]} commits of the kind {kind} were stored."
            for kind in workload.KINDS
            if kinds[kind] < least
        ]
        broken += [
            f"A client ended with status {code}." for code in self.exits if code not in (0, -signal.SIGKILL)
        ]
        counts = Counter(each.outcome for each in commits.values())
        counts["resolved as stored"] = sum(
            each.outcome == "resolved" and each.stored for each in commits.values()
        )
        counts["clients killed"] = self.exits.count(-signal.SIGKILL)
        for down, start, end in self.windows:
            stored = self._stored_within(commits, start, end)
            counts[f"stored with {down} down"] += stored
            if bool(stored) != (down == 1):
                broken.append(f"{stored} commits were stored in {end - start:.0f} s with {down} nodes down.")
            if down == 2:
                waits = [
                    each.ended - each.begun
                    for each in commits.values()
                    if each.ended and each.begun < end and start < each.ended
                ]
                errors = sum(
                    each.outcome != "stored" and start < (each.ended or 0) < end for each in commits.values()
                )
                counts["errors with 2 down"] += errors
                slowest = round(max(waits, default=0), 1)
                counts["slowest answer with 2 down (s)"] = max(
                    slowest, counts["slowest answer with 2 down (s)"]
                )
                if not errors or slowest > prompt:
                    broken.append(
                        f"With two nodes down there were {errors} errors, and an answer took {slowest} s."
                    )
        return {**counts, **self.faults}, broken


def _lock_shared_rows(session):
    for model in (Purse, Tally, Baton, workload.Subscriber):
        session.scalars(select(model).with_for_update()).all()


@click.command()
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=10, show_default=True)
@click.option("--paxos", type=click.Choice(["v1", "v2"]), default="v1", show_default=True)
@click.option("--embedded", is_flag=True, help="Share one file among the clients, in place of three nodes.")
@click.option(
    "--seed", default=0, show_default=True, help="Of the faults and transactions; timing is not repeatable."
)
def main(minutes, paxos, embedded, seed):
    """Check the promises on three local nodes while clients and nodes fail. Exits with 1 if one is broken."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("cassorm.dev.node._START_SECONDS", 900))  # for a busy machine
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = None if embedded else stack.enter_context(LocalCluster(paxos=paxos, **CLUSTER))
        url = cluster.url if cluster else f"cassandra+embedded:///{directory / 'store.db'}"
        with Trial(url, directory, seed, pause=0.1) as trial:
            start, waiting = time.monotonic(), []
            trial.await_commits(20)
            while cluster and time.monotonic() < start + 60 * minutes:
                faults = [trial.pause_one, trial.kill_one, trial.lose_quorum, trial.kill_all, trial.stutter]
                waiting = waiting or trial.rng.sample(faults, len(faults))
                click.echo(f"{time.monotonic() - start:4.0f} s  {waiting[-1].__name__}")
                trial.inflict(waiting.pop(), cluster.nodes)
            time.sleep(max(0, start + 60 * minutes - time.monotonic()))
        counts, broken = trial.verdict(least=max(1, 3 * minutes))
    click.echo(", ".join(f"{name}: {count:,}" for name, count in counts.items()))
    click.echo("\n".join(broken) or "Every promise was kept.")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
