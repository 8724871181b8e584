"""Schedules in which entities run out while they are changed, read and replaced.

python -m cassorm_tests.protocol.lives 1000 plays that many.
"""

import random
import sys
from collections import defaultdict

import attrs

from cassorm.exc import CassormError
from cassorm.protocol.cells import Intent, Meta, birth_of
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.deadlines import deadline_of, with_deadline
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.layout import ConstraintLayout, IndexLayout, Layout, birth_in
from cassorm.protocol.reader import Reader
from cassorm.protocol.steps import Pause
from cassorm.store.requests import FIRST_POSITION, LAST_POSITION, Decide, Row, SetIntent, SwapRow
from cassorm.testing.simulator import Faults, Simulation
from cassorm.testing.simulator.cells import DEAD, INDEX, ROWS
from cassorm.testing.simulator.scheduler import EPOCH

ALL = IndexLayout(b"all.....", "all", lambda row: [(b"", b"")], shards=1)
BY_COLOUR = IndexLayout(b"colour..", "colour", lambda row: [(b"", row.props["colour"].encode())], shards=1)
COVERING = IndexLayout(b"covering", "covering", lambda row: [(b"", b"")], shards=1, covering=True)
CODE = ConstraintLayout(b"code....", "code", lambda row: row.props.get("code", "").encode() or None)
LAYOUT = Layout("Pass", (ALL, BY_COLOUR, COVERING), (CODE,))

KEYS, CODES, COLOURS = "ab", ("x", "x", "y", ""), "rg"
SECOND, HOUR = 1_000_000, 3600
LIVES = (0.02, 0.05, 0.05, 0.15, 0.15, 3 * HOUR, 0)


class Broken(AssertionError):
    pass


def demand(condition, *what):
    if not condition:
        raise Broken(*what)


def is_alive(row, now):
    return row is not None and not 0 < deadline_of(row) <= now


def new(key, life, code="", colour="r"):
    row = Row(key, type="Pass", props={"code": code, "colour": colour})
    return with_deadline(row, -int(life * SECOND))


class Lives:
    """Knows each commit from the cluster's side, and holds every reader's answer against that."""

    def __init__(self, seed, calm=False):
        self.rng = rng = random.Random(seed)
        self.calm, self.skewed = calm, not calm and rng.random() < 0.25
        self.simulation = simulation = Simulation(rng, Faults())
        simulation.coordinator.observer = self._observe
        self.stored, self._intents = {}, defaultdict(dict)
        self._versions = defaultdict(list)  # by birth
        self._known = {}  # by key: the latest state that someone was told of
        self._gone = set()  # births that were known, and then were not found

    def now(self):
        return int((EPOCH + self.simulation.scheduler.now) * SECOND)

    def _observe(self, write, origin):
        if type(write) is SetIntent and isinstance(write.key, str):
            intent = Intent.of(Row(write.key, intent=write.intent))
            self._intents[intent.transaction][write.key] = intent.intended(write.key)
            if len(self._intents[intent.transaction]) == len(intent.deciders):
                self._committed(self._intents.pop(intent.transaction))
        elif type(write) is SwapRow:
            self._committed({write.row.key: write.row})
        elif type(write) is Decide and write.committed:
            self._committed(self._intents.pop(write.transaction, {}))

    def _committed(self, rows):
        self.stored |= rows
        for row in filter(None, rows.values()):
            self._versions[birth_of(row)].append(row)
        a_minute_ago = self.now() - 60 * SECOND
        codes = [row.props["code"] for row in self.stored.values() if is_alive(row, a_minute_ago)]
        demand(len(set(filter(None, codes))) == len(list(filter(None, codes))), "one value, twice", codes)

    def _learn(self, row):
        known = self._known.get(row.key)
        if known is None or birth_of(known) != birth_of(row) or Meta.of(known).tick < Meta.of(row).tick:
            self._known[row.key] = row

    # Reading: each way gives births, by key.

    def _walk(self, client, index):
        walk, found = Reader(client).walk(IndexRange([index])), set()
        while not walk.done:
            hits = yield from walk.next(10, rows=index.covering)
            found |= {(hit.id, birth_in(hit.key)) for hit in hits}
        return found

    def _fetch(self, client, way):
        reader = Reader(client)
        if way == "get":
            rows = (yield from reader.rows(list(KEYS))).values()
        elif way == "scan":
            rows = yield from reader.scan(["Pass"], None).next(10)
        else:
            rows = [
                row for _, row in (yield from reader.stretch("Pass", FIRST_POSITION, LAST_POSITION, 10))[0]
            ]
        return list(rows)

    def look(self, client, way):
        started, known, gone = client.microseconds(), dict(self._known), set(self._gone)
        rows = [] if isinstance(way, IndexLayout) else (yield from self._fetch(client, way))
        found = {(row.key, birth_of(row)) for row in rows}
        if isinstance(way, IndexLayout):
            found = yield from self._walk(client, way)
        for key, birth in found:
            floor = known[key] if key in known and birth_of(known[key]) == birth else None
            since = [
                row for row in self._versions[birth] if not floor or int(row.version) >= int(floor.version)
            ]
            demand(any(is_alive(row, started) for row in since), "seen past its deadline", key, way)
            demand(self.skewed or birth not in gone, "seen after it was gone", key, way)
        if way is not BY_COLOUR:  # an entity that changes its place may be missed
            self._gone |= {birth_of(row) for row in known.values() if (row.key, birth_of(row)) not in found}
        for row in rows:
            self._learn(row)
        return rows, found

    # Writing.

    def _draft(self, key, old):
        rng = self.rng
        if old is None:
            return new(key, rng.choice(LIVES), rng.choice(CODES), rng.choice(COLOURS))
        what = rng.choice(["life", "life", "life", "colour", "colour", "both", "code", "delete"])
        if what == "delete":
            return None
        draft = with_deadline(new(key, 0, old.props["code"], old.props["colour"]), deadline_of(old))
        if what in ("colour", "both"):
            draft.props["colour"] = rng.choice(COLOURS)
        if what == "code":
            draft.props["code"] = rng.choice(CODES)
        return with_deadline(draft, -int(rng.choice(LIVES) * SECOND)) if what in ("life", "both") else draft

    def change(self, client):
        rng = self.rng
        rows = {row.key: row for row in (yield from self.look(client, "get"))[0]}
        keys = KEYS if rng.random() < 0.25 else rng.choice(KEYS)
        changes = [EntityChange(LAYOUT, key, rows.get(key), self._draft(key, rows.get(key))) for key in keys]
        left = [(deadline_of(row) - client.microseconds()) / SECOND for row in rows.values()]
        if (soon := [each for each in left if 0 < each < 1]) and rng.random() < 0.5:
            yield Pause(max(rng.choice(soon) - rng.uniform(-0.003, 0.012), 0))
        started = client.microseconds()
        yield from commit(client, changes, hold=None if self.calm else 0.1)
        for change in changes:
            demand(change.old is None or is_alive(change.old, started), "changed past its deadline")
            if change.new:
                self._learn(change.new)

    def _act(self, client, writes):
        rng = self.rng
        for _ in range(4 if writes else 14):
            yield Pause(rng.uniform(0, 0.02))
            try:
                if writes:
                    yield from self.change(client)
                else:
                    yield from self.look(
                        client, rng.choice(["get", "get", "scan", "stretch", *LAYOUT.indexes])
                    )
            except CassormError:
                pass

    def _alone(self, job):
        process = self.simulation.process(f"alone{len(self.simulation.processes)}")
        task = process.start(job(process.client))
        self.simulation.run()
        demand(task.done and not task.error, job.__name__, task.error)

    def _set_up(self, client):
        rows = [new(key, self.rng.choice(LIVES[2:]), code) for key, code in zip(KEYS, ("x", ""), strict=True)]
        yield from client.catalog.note_deadlines(["Pass"])
        yield from commit(client, [EntityChange(LAYOUT, row.key, None, row) for row in rows])

    def _audit(self, client):
        alive = {key: row for key, row in self.stored.items() if is_alive(row, self.now())}
        ways = ["get", "scan", *LAYOUT.indexes]
        for way in self.rng.sample(ways, len(ways)):
            _, found = yield from self.look(client, way)
            demand(found == {(key, birth_of(row)) for key, row in alive.items()}, "wrong answer", way, found)
        claims = yield from Reader(client).rows([CODE.claim_key(b"x"), CODE.claim_key(b"y")])
        owners = {claim: key for key, row in alive.items() if (claim := CODE.claim_of(row))}
        demand({key: claim.owner for key, claim in claims.items()} == owners, "wrong claims", claims)

    def _take_what_is_free(self, client):
        alive = {key: row for key, row in self.stored.items() if is_alive(row, self.now())}
        codes = sorted({"x", "y"} - {row.props["code"] for row in alive.values()})
        for key in sorted(set(KEYS) - set(alive), reverse=self.rng.random() < 0.5):
            row = new(key, HOUR, codes.pop() if codes else "")
            yield from commit(client, [EntityChange(LAYOUT, key, None, row)])

    def _check_reclaimed(self):
        """A commit that is refused leaves a mark for readers. If its row had no deadline, it stays."""
        alive = {key: row for key, row in self.stored.items() if is_alive(row, self.now())}
        lasting = {birth for birth, rows in self._versions.items() if not all(map(deadline_of, rows))}
        for (table, key), partition in self.simulation.cluster.contents().items():
            if table == ROWS and (row := partition.row(key)) and row.intent is None:
                demand((row.owner or key) in alive, "left behind", row)
            for name, (_, kind, _) in partition.cells.items() if table == INDEX else ():
                if kind != DEAD and key[:8] in [index.id for index in LAYOUT.indexes]:
                    demand(birth_in(name) in lasting, "an entry is left behind", key, name)

    def play(self):
        simulation, rng = self.simulation, self.rng
        self._alone(self._set_up)
        if not self.calm:
            simulation.dice.faults = attrs.evolve(Faults.draw(rng), client_skew=0)
        for number in range(5):
            process = simulation.process(f"p{number}", timeout=10 if self.calm else rng.choice((0.2, 1.0)))
            process.skew = rng.choice((-0.1, 0, 0.1)) * self.skewed
            process.start(self._act(process.client, number < 3))
        simulation.run()
        simulation.heal()
        simulation.converge()
        simulation.scheduler.now += rng.choice((1, HOUR))
        if rng.random() < 0.5:
            self._alone(self._take_what_is_free)
        self._alone(self._audit)
        simulation.scheduler.now += 5 * HOUR
        self._alone(self._audit)
        if self.calm:
            self._check_reclaimed()


def play(seed):
    """The failure, if there is one. Every fourth schedule has no faults."""
    try:
        Lives(seed, calm=seed % 4 == 0).play()
    except Broken as broken:
        return broken
    return None


if __name__ == "__main__":
    failures = [(seed, failure) for seed in range(int(sys.argv[1])) if (failure := play(seed))]
    print(*failures, f"{len(failures)} failures", sep="\n")
    sys.exit(bool(failures))
