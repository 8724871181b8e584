"""Give rows their index entries and claims, whoever else is writing them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from cassorm.exc import CommitUnknown, Conflict, CorruptData, InvalidValue, NotUnique
from cassorm.maintenance.findings import Finding
from cassorm.maintenance.job import Job, damage_in
from cassorm.model.mapping.mapper import Mapper
from cassorm.protocol.commits.changes import ClaimChange, claims_for
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.commits.stale_claims import release_if_stale
from cassorm.protocol.commits.unclaimed import Rewrite
from cassorm.protocol.deadlines import deadline_of
from cassorm.protocol.indexes.entries import truth_about
from cassorm.protocol.layout import ConstraintLayout
from cassorm.protocol.recovery.settle import read_rows
from cassorm.protocol.steps import Steps, chunks, gather
from cassorm.protocol.upgrades import as_draft, as_stored
from cassorm.store.requests import Key, Row

_GROUP = 20
"""Rows that share a commit record. More would save little, and be refused more often under traffic."""


class Backfill:
    """For some of one type's indexes and constraints. `blocked` gathers those that a row stood in the way of.

    Each row's tick is raised by a conditional write. That shuts out any late write that was planned without
    these structures, and lets the truth outrank all that their entries held before.
    """

    def __init__(self, job: Job, mapper: Mapper, ids: Collection[bytes]) -> None:
        self._job, self._mapper, self._ids = job, mapper, ids
        self._indexes = [index for index in mapper.layout.indexes if index.id in ids]
        self._constraints = [each for each in mapper.layout.constraints if each.id in ids]
        specs = [(spec.layout.id, spec.columns) for spec in mapper.indexes]
        specs += [(spec.layout.id, spec.columns) for spec in mapper.constraints]
        columns = {name for id, names in specs if id in ids for name in names}
        self._columns = [each for each in mapper.properties if each.name in columns]
        self.blocked: set[bytes] = set()
        self.failed: set[str | None] = set()  # the rows of the last run that stood in the way

    def run(self, rows: Sequence[Row]) -> Steps[dict[Key, Row]]:
        """Takes committed states. Returns the new states of the rows that were done."""
        self.failed = set()
        if not self._indexes and not self._constraints:  # only the upgrade steps are to be stored
            rows = [row for row in rows if as_stored(row) is not row]
        groups = chunks(rows, _GROUP if self._constraints else 1)
        done = [row for each in (yield from gather(map(self._do_group, groups))) for row in each]
        yield from self._job.client.write(
            [
                truth_about(index, at, row, True, self._job.client.microseconds())
                for row in done
                for index in self._indexes
                for at in index.places(row)
            ]
        )
        return {row.key: row for row in done}

    def _do_group(self, rows: Sequence[Row]) -> Steps[list[Row]]:
        if len(rows) > 1:
            try:
                return (yield from self._commit(rows, self._constraints))
            except (Conflict, CommitUnknown, NotUnique, CorruptData, InvalidValue):
                rows = list((yield from self._job.read([row.key for row in rows], finish=True)).values())
        return [row for each in (yield from gather(map(self._do_alone, rows))) for row in each]

    def _do_alone(self, first: Row) -> Steps[list[Row]]:
        job, constraints = self._job, list(self._constraints)
        row: Row | None = first
        backoff = None
        while row is not None and row.type == self._mapper.type_name:
            try:
                return (yield from self._commit([row], constraints))
            except (CorruptData, InvalidValue) as error:
                return self._give_up(Finding("unreadable row", self._mapper.name, row.key, str(error)))
            except NotUnique as error:
                if not any(each.name == error.constraint for each in constraints):
                    return self._give_up(self._duplicate(error.constraint or "", row, error.holder))
                yield from self._contest(row, constraints)
            except (Conflict, CommitUnknown):
                pass
            backoff = backoff or job.client.backoff()
            yield from backoff.wait(f"{self._mapper.name} {first.key!r} kept changing")
            row = (yield from job.read([first.key], finish=True)).get(first.key)
        return []

    def _contest(self, row: Row, constraints: list[ConstraintLayout]) -> Steps[None]:
        """Free the row's claims that are stale, and take out the constraints on which it has a twin."""
        job, draft = self._job, self._settled(row)
        wanted = {key: each for each in constraints if (key := each.claim_of(draft))}
        try:
            held = yield from release_if_stale(job.client, wanted, job.holds)
        except (Conflict, CommitUnknown):
            return
        # Only if the row stood still meanwhile did both have the value at once.
        again = (yield from job.read([row.key])).get(row.key)
        for claim in held if again and again.version == row.version else ():
            if claim.owner != row.key:
                constraint = wanted[claim.key]
                job.report.add(self._duplicate(constraint.name, row, claim.owner))
                self.blocked.add(constraint.id)
                self.failed.add(row.key)
                constraints.remove(constraint)

    def _commit(self, rows: Sequence[Row], constraints: Sequence[ConstraintLayout]) -> Steps[list[Row]]:
        layout, client = self._mapper.layout, self._job.client
        changes = []
        for row in rows:
            if damage := damage_in(row):
                raise damage
            changes.append(Rewrite(layout, row.key, row, self._settled(row)))
        taken = {claim.key: claim.taker for claim in claims_for(changes) if claim.taker}
        claims = []
        for row, change in zip(rows, changes, strict=True):
            for constraint in constraints:
                if (key := constraint.claim_of(change.draft)) is None or taken.get(key) == row.key:
                    continue
                if taken.setdefault(key, row.key) != row.key:
                    raise Conflict("Two rows of the group have one value.")
                claims.append(
                    ClaimChange(key, constraint.name, taker=row.key, deadline=deadline_of(row)).assume_free()
                )
        yield from commit(client, changes, claims)
        # The truth is told only of a state that is on a quorum, and reading puts it there.
        yield from read_rows(client, [change.key for change in changes if not change.trusted])
        return [change.new for change in changes if change.new]

    def _settled(self, row: Row) -> Row:
        """A row older than a field or a step may read differently each time. An entry cannot."""
        return as_draft(self._mapper.upgrader.settled(row, self._columns))

    def _give_up(self, finding: Finding) -> list[Row]:
        self._job.report.add(finding)
        self.blocked.update(self._ids)
        self.failed.add(finding.id)
        return []

    @staticmethod
    def _duplicate(constraint: str, row: Row, holder: str | None) -> Finding:
        return Finding("duplicate", constraint, row.key, f"{holder!r} has the same value")
