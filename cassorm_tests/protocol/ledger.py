"""What is truly stored, and the promises checked against it.

A commit takes effect when the modelled cluster says so: when Paxos chooses its row, its record or the last
of its deciding intents, or a replica takes its unconditional insert. Its effects are those that the workload
asked for. Nothing here looks at a tick, a token, or more of an intent than its id.
"""

from collections import Counter, defaultdict

from cassorm.protocol.cells import Intent
from cassorm.store.requests import FIRST_WRITE, Decide, PutRow, Row, SetIntent, SwapRow
from cassorm_tests.protocol.accounts import ACCOUNT, EMAIL, content

ATOMIC = "1 (atomic)"
NO_LOST_UPDATE = "2 (no lost update)"
CLEAN_READS = "3 (no dirty or partial reads)"
UNIQUE = "4 (unique means unique)"
EXACT_QUERIES = "5 (exact queries)"
HONEST = "6 (honest outcomes)"
SERIALIZABLE = "7 (serializable)"
NO_GARBAGE = "of no garbage"
PROGRESS = "of progress"


class Violation(AssertionError):
    def __init__(self, promise, message):
        super().__init__(f"Promise {promise} is broken: {message}")
        self.promise = promise


class Commit:
    """What one call of `commit` is meant to do. Each row that it writes has its name in `props["by"]`."""

    def __init__(self, name, changes=(), locks=(), reads=None):
        self.name = name
        self.bases = {change.key: change.old for change in changes}
        self.writes = {change.key: change.draft for change in changes if change.draft is not change.old}
        self.guards = [(change.key, change.old.meta) for change in changes if change.guarded]
        self.locks = [(lock.key, lock.giver, lock.taker) for lock in locks]
        self.reads = reads  # if serializable: tests that the state at its turn must pass
        self.stored = self.refused = self.visible = False
        self.follows = {}  # key: the number of the version that it replaced or guarded
        self.made = {}  # key: the number of the version that it made


class Ledger:
    def __init__(self, note, rows):
        self._note = note
        self.history = defaultdict(lambda: [(None, None)])  # key: its versions, each a row and its commit
        self.floors = {}  # key: the number of the oldest version that a read may still give
        self.commits = {}
        self.stored = []
        self._guards = set()
        self._deciding = defaultdict(set)  # an attempt's id: the rows that have taken its intent
        for row in rows:
            self.history[row.key] = [(row, None)]
            if claim := _claim_of(row):
                self.history[claim] = [(Row(claim, owner=row.key), None)]

    def latest(self, key):
        return self.history[key][-1][0]

    def since(self, floors, key):
        return [row for row, _ in self.history[key][floors.get(key, 0) :]]

    def begin(self, commit):
        self.commits[commit.name] = commit
        return commit

    def observe(self, write, commit):
        kind = type(write)
        if kind is PutRow and write.timestamp == FIRST_WRITE:
            commit = self.commits.get(write.row.props["by"])
            if commit and not commit.stored and len(commit.bases) == 1:
                self.store(commit)
        elif commit and kind is SwapRow:  # or else the commit is only moving a row on, to abort another
            meant = (commit.bases | commit.writes).get(write.row.key)
            if len(commit.bases) == 1 and content(write.row) == content(meant):
                self.store(commit)
        elif commit and kind is Decide and write.committed:
            self.store(commit)
        elif commit and kind is SetIntent and write.decides:
            taken = self._deciding[Intent.of(Row(write.key, intent=write.intent)).transaction]
            if write.key not in taken:
                taken.add(write.key)
                if taken == {key for key, base in commit.bases.items() if base}:
                    self.store(commit)

    def store(self, commit):
        self._note("TRUTH", commit.name, "takes effect")
        if commit.stored:
            raise Violation(HONEST, f"{commit.name} is stored twice")
        if commit.refused:
            raise Violation(HONEST, f"{commit.name} is stored after it was refused")
        for key, base in commit.bases.items():
            if content(self.latest(key)) != content(base):
                raise Violation(
                    NO_LOST_UPDATE, f"{commit.name} takes {_show(self.latest(key))} for {_show(base)}"
                )
            commit.follows[key] = len(self.history[key]) - 1
        if self._guards.intersection(commit.guards):
            raise Violation(NO_LOST_UPDATE, f"{commit.name} and another commit guard one state of a row")
        self._guards.update(commit.guards)
        commit.stored = True
        self.stored.append(commit)
        for key, row in (commit.writes | self._claims_written(commit)).items():
            commit.follows[key] = len(self.history[key]) - 1
            commit.made[key] = len(self.history[key])
            self.history[key].append((row, commit))

    def _claims_written(self, commit):
        given = [(_claim_of(commit.bases[key]), key, None) for key in commit.writes]
        taken = [(_claim_of(row), None, key) for key, row in commit.writes.items()]
        claims = {}
        for claim, giver, taker in given + taken + commit.locks:
            if claim is not None:
                held = claims[claim] if claim in claims else self.latest(claim)
                if held is None or held.owner in (giver, taker):
                    claims[claim] = taker and Row(claim, owner=taker)
                elif taker:
                    raise Violation(UNIQUE, f"{commit.name} gives {taker} a value that {held.owner} holds")
        return {key: row for key, row in claims.items() if content(row) != content(self.latest(key))}

    def told(self, commit, stored):
        """The caller now has a definite outcome."""
        if stored != commit.stored:
            said = "stored, but is not" if stored else "refused, but is stored"
            raise Violation(HONEST, f"{commit.name} is reported as {said}")
        commit.refused = not stored
        if stored:
            self.reveal(commit)

    def reveal(self, commit):
        """From now on, every read must show all of this commit, and so of those that it built on."""
        if commit and not commit.visible:
            commit.visible = True
            for key, number in commit.follows.items():
                self.floors[key] = max(self.floors.get(key, 0), commit.made.get(key, number))
                self.reveal(self.history[key][number][1])

    def _witness(self, floors, key, test):
        """Whether a version that this read could give passes the test. The first that does has been seen."""
        for row, commit in self.history[key][floors.get(key, 0) :]:
            if test(row):
                self.reveal(commit)
                return True
        return False

    def check_row(self, floors, key, row, promise=CLEAN_READS):
        """`floors` is a copy from when the read began."""
        seen = content(row)
        if not self._witness(floors, key, lambda version: content(version) == seen):
            possible = " or ".join(map(_show, self.since(floors, key)))
            raise Violation(promise, f"{key!r} was read as {_show(row)}, but can only be {possible}")

    def check_search(self, floors, facts_of, found):
        """A fact is (sort key, id, lead), and `facts_of` gives those of a row that the search asks for."""
        for fact, times in Counter(found).items():
            key = fact[1]
            if not self._witness(floors, key, lambda row, fact=fact: fact in facts_of(row)):
                raise Violation(EXACT_QUERIES, f"{fact} was found, but held at no time during the query")
            if times > 1 + self.since(floors, key).count(None):
                raise Violation(EXACT_QUERIES, f"{fact} was found {times} times")
        for key, versions in list(self.history.items()):
            for fact in facts_of(versions[floors.get(key, 0)][0]).difference(found):
                if not self._witness(floors, key, lambda row, fact=fact: fact not in facts_of(row)):
                    raise Violation(EXACT_QUERIES, f"{fact} was missed, but held throughout the query")

    def check_serial_order(self):
        """Search for an order, one at a time, in which each serializable commit reads what it did read."""
        dead_ends = set()

        def can_finish(left, numbers):
            if not any(commit.reads for commit in left):
                return True
            if left in dead_ends:
                return False
            dead_ends.add(left)
            state = {key: versions[numbers.get(key, 0)][0] for key, versions in self.history.items()}
            return any(
                all(numbers.get(key, 0) == number for key, number in commit.follows.items())
                and all(test(state) for test in commit.reads or ())
                and can_finish(tuple(other for other in left if other is not commit), numbers | commit.made)
                for commit in left
            )

        if not can_finish(tuple(self.stored), {}):
            names = ", ".join(commit.name for commit in self.stored)
            raise Violation(SERIALIZABLE, f"no order of {names} explains what they read")


def _claim_of(row):
    return EMAIL.claim_of(row) if row and row.type == ACCOUNT else None


def _show(row):
    return "absent" if row is None else f"{row.key!r} {row.owner or row.props}"
