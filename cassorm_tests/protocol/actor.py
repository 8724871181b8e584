"""One thread of a program. It uses the protocol as a session does, and has every answer checked."""

import itertools

from cassorm.exc import CassormError, CommitUnknown, Conflict, NotUnique, SchemaError, Unavailable
from cassorm.protocol.cells import birth_of
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit as commit_changes
from cassorm.protocol.reader import Reader
from cassorm.protocol.serializable.validation import RecordingReader
from cassorm.protocol.steps import Pause
from cassorm_tests.protocol.accounts import ACCOUNT, MEMO, content, draft
from cassorm_tests.protocol.ledger import EXACT_QUERIES, HONEST, PROGRESS, Commit, Violation

FEWEST_TOKENS = 4


class Actor:
    """`known` has the rows that it has read or written, each with whether it may be trusted."""

    def __init__(self, world, process, name, layout):
        self.world, self.process, self.name, self.layout = world, process, name, layout
        self.known = {}
        self.client, self.ledger, self.rng = process.client, world.ledger, world.rng
        self.outcomes = []
        self.locks = []
        self._count, self._ids = 0, itertools.count()

    def start(self, jobs, delay=0.0):
        self._task = self.process.start(self._work(jobs), self.name, delay=delay)
        return self

    def _work(self, jobs):
        for job in jobs:
            self.begin()
            self.note("starts", self.stamp + ":", job.__name__)
            try:
                yield from job(self)
            except CassormError as error:
                self.note(self.stamp, "fails with", error)
                if self.world.is_calm and isinstance(error, Unavailable):
                    raise Violation(PROGRESS, f"{self.stamp} timed out on a healthy cluster") from error
            if self.rng.random() < 0.3:
                yield Pause(self.rng.random() * 0.02)

    def note(self, *what):
        self.world.simulation.scheduler.note(self.name, *what)

    def begin(self):
        self._count += 1
        self.stamp = f"{self.name}t{self._count}"
        self._reader, self._reads = Reader(self.client), None

    def make_serializable(self):
        self._reader, self._reads = RecordingReader(self.client), []

    def read(self, keys):
        floors = self.ledger.floors.copy()
        rows = yield from self._reader.rows(keys)
        for key in keys:
            self._saw(floors, key, rows.get(key))
        return rows

    def bases(self, keys):
        """Rows to change: often as it last knew them, however stale."""
        if self._reads is None and all(key in self.known for key in keys) and self.rng.random() < 0.5:
            return {key: self.known[key][0] for key in keys}
        return (yield from self.read(keys))

    def _saw(self, floors, key, row, *promise):
        self.ledger.check_row(floors, key, row, *promise)
        if row:
            self.known[key] = row, True
        if self._reads is not None:
            self._reads.append(lambda state: content(state.get(key)) == content(row))

    def walk(self, span, *, rows, page=100, pages=None):
        """The ids found. With `pages`, the walk stops early, as a query with a limit does."""
        (index,) = span.indexes
        leads = {partition: lead for lead in span.leads for partition in index.partitions(lead)}
        floors, walk, hits = self.ledger.floors.copy(), self._reader.walk(span), []
        while not walk.done and (pages is None or pages > 0 or not hits):
            hits += yield from walk.next(page, rows=rows)
            pages = pages and pages - 1
        keys = [hit.key for hit in hits]
        if keys != sorted(keys, reverse=span.reverse):
            raise Violation(EXACT_QUERIES, "a walk is out of order")
        found = [(hit.key[: hit.key[-1]], hit.id, leads[hit.partition]) for hit in hits]
        last = None if walk.done else found[-1]

        def facts_of(row):
            if row is None or row.type != ACCOUNT:
                return set()
            return {
                (sort, row.key, lead)
                for lead, sort in index.keys(row)
                if lead in span.leads and span.start <= sort < span.end
                if last is None
                or ((sort, row.key) >= last[:2] if span.reverse else (sort, row.key) <= last[:2])
            }

        return self._found(floors, facts_of, found, [hit.row for hit in hits] if rows else None)

    def scan(self, keep, *, page=100, parts=1):
        floors, scan, rows = self.ledger.floors.copy(), self._reader.scan([ACCOUNT], keep, parts), []
        while not scan.done:
            rows += yield from scan.next(page)

        def facts_of(row):
            return {(b"", row.key, b"")} if row and row.type == ACCOUNT and keep(row) else set()

        return self._found(floors, facts_of, [(b"", row.key, b"") for row in rows], rows)

    def _found(self, floors, facts_of, found, rows):
        self.note("finds", [fact[1] for fact in found])
        self.ledger.check_search(floors, facts_of, found)
        for fact, row in zip(found, rows or (), strict=rows is not None):
            if fact not in facts_of(row):
                raise Violation(EXACT_QUERIES, f"the row given for {fact} does not match")
            self._saw(floors, row.key, row, EXACT_QUERIES)
        if self._reads is not None:
            # A query gives an entity once, under whichever of its leads.
            result = {fact[:2] for fact in found}
            self._reads.append(
                lambda state: result == {fact[:2] for row in state.values() for fact in facts_of(row)}
            )
        return [fact[1] for fact in found]

    def _change(self, key, old, new, **options):
        layout = self.layout if (old or new).type == ACCOUNT else MEMO
        known, trusted = self.known.get(key, (None, True))
        return EntityChange(layout, key, old, new, trusted=trusted or known is not old, **options)

    def update(self, old, **values):
        # A map key of its own, which must be gone again after the next change.
        values |= {f"of {old.props['by']}": None, f"of {self.stamp}": "", "by": self.stamp}
        return self._change(old.key, old, draft(old.key, old, **values))

    def insert(self, key=None, **values):
        """Without a key, under a generated one."""
        id = key or f"new-{self.stamp}-{next(self._ids)}"
        return self._change(id, None, draft(id, by=self.stamp, **values), fresh=key is None)

    def delete(self, old):
        return self._change(old.key, old, None)

    def guard(self, old):
        return self._change(old.key, old, old, guarded=True)

    def commit(self, changes, locks=(), age=None):
        """Whether it is known to be stored."""
        ledger, now = self.ledger, self.client.monotonic
        meant = ledger.begin(Commit(self.stamp, changes, locks, self._reads))
        floors, started = ledger.floors.copy(), now()
        self.note("commits", self.stamp, [(key, "->", row) for key, row in meant.writes.items()])
        self._task.origin = meant
        try:
            validate = None
            if self._reads is not None:
                validate = self._reader.validation([(change.key, change.old) for change in changes])
            yield from commit_changes(
                self.client, changes, locks, validate=validate, age=age, hold=self.world.hold
            )
        except CommitUnknown as error:
            self._task.origin = None
            self.note(self.stamp, "ends with", error)
            gave_up = now() - started >= self.client.timeout or isinstance(error.__cause__, SchemaError)
            if not gave_up and self._store_can_tell(meant):
                raise Violation(
                    HONEST, f"{meant.name} is called unknown, though the store can tell"
                ) from error
            if error.resolver:
                self.world.in_doubt.append((self, meant, error))
                if self.rng.random() < 0.5:
                    yield from self.resolve(meant, error)
            return False
        except CassormError as error:
            self._task.origin = None
            ledger.told(meant, stored=False)
            self._check_reason(meant, floors, error)
            self.outcomes.append(type(error))
            raise
        self._task.origin = None
        self.note(self.stamp, "is acknowledged")
        if not changes and not locks:
            ledger.store(meant)
        ledger.told(meant, stored=True)
        self.outcomes.append(None)
        for change in changes:
            if change.new is None:
                self.known.pop(change.key, None)
            elif content(change.new) == content(meant.writes.get(change.key, change.old)):
                self.world.births.add(birth_of(change.new))
                self.known[change.key] = change.new, change.trusted
            else:
                raise Violation(HONEST, f"{meant.name} is left with another row than it stored")
        return True

    def resolve(self, meant, error, must_answer=False):
        try:
            stored = yield from error.resolver()
        except CommitUnknown as again:
            refused_by_catalog = isinstance(again.__cause__, SchemaError)
            if must_answer and not refused_by_catalog and self._store_can_tell(meant):
                raise Violation(HONEST, f"{meant.name} is not resolved, though the store can tell") from again
        else:
            self.note(meant.name, "is resolved:", stored)
            self.ledger.told(meant, stored)

    def _store_can_tell(self, meant):
        """Only a lone change of a row may be past telling: once the row is gone, or many have written it."""
        (key, base), *others = [*meant.bases.items(), (None, None)]
        if len(others) > 1 or base is None:
            return True
        later = self._versions_after(base)
        guards = [other for other in self.ledger.stored if key in other.bases and key not in other.writes]
        return None not in later and len(later) + len(guards) <= FEWEST_TOKENS

    def _versions_after(self, base):
        rows = self.ledger.since({}, base.key)
        return rows[list(map(content, rows)).index(content(base)) + 1 :]

    def _check_reason(self, meant, floors, error):
        if isinstance(error, NotUnique):
            claims = [key for key in self.ledger.history if isinstance(key, bytes)]
            owners = {row.owner for key in claims for row in self.ledger.since(floors, key) if row}
            has_id = error.holder in meant.writes and any(self.ledger.since(floors, error.holder))
            if error.holder not in owners and not has_id:
                raise Violation(HONEST, f"{meant.name} is refused for {error.holder}, which holds nothing")
        elif isinstance(error, Conflict) and meant.reads is None and not meant.guards:
            for key in error.ids:
                if not self._versions_after(meant.bases[key]):
                    raise Violation(HONEST, f"{meant.name} is refused for {key}, which has not changed")
