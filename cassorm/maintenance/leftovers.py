"""Clear away the entries and claims from a time when an index or a constraint was not kept by everyone."""

from __future__ import annotations

from collections.abc import Collection

from cassorm.maintenance.entries import Indexes, Stored, correct, judge
from cassorm.maintenance.job import Job
from cassorm.protocol.commits.stale_claims import release
from cassorm.protocol.indexes.entries import SURE, SURE_UNTIL, written_at
from cassorm.protocol.layout import ID_BYTES, constraint_in
from cassorm.protocol.steps import Steps
from cassorm.store.requests import DeleteEntry, Row


def correct_entries(job: Job, indexes: Indexes) -> Steps[bool]:
    """Like the others here, it tells whether it saw the whole table."""

    def visit(page: list[Stored]) -> Steps[None]:
        wrong, _ = yield from judge(
            job, indexes, [entry for entry in page if entry[2].startswith((SURE, SURE_UNTIL))]
        )
        yield from correct(job, wrong)

    return (yield from job.browse("entries", "Sweeping index entries", visit)) if indexes else True


def confirm_entries(job: Job, indexes: Indexes) -> Steps[int]:
    """Settle the marks that writers made while the indexes were not built. Tells how many there were."""
    count = 0

    def visit(page: list[Stored]) -> Steps[None]:
        nonlocal count
        marks = [entry for entry in page if not entry[2].startswith((SURE, SURE_UNTIL))]
        # One without a row may be that of an insert on its way.
        unsure = [each for each in (yield from judge(job, indexes, marks))[1] if each.row]
        count += len(unsure)
        yield from correct(job, unsure)

    if indexes:
        yield from job.browse("entries", "Confirming index entries", visit)
    return count


def release_stale_claims(job: Job, constraints: Collection[bytes]) -> Steps[bool]:
    def visit(page: list[Row]) -> Steps[None]:
        claims = yield from job.states([row for row in page if constraint_in(row.key) in constraints])
        yield from release(job.client, (yield from job.stale_among(list(claims.values()))))

    return (yield from job.browse("claims", "Sweeping claims", visit)) if constraints else True


def purge_entries(job: Job, indexes: Collection[bytes]) -> Steps[bool]:
    def visit(page: list[Stored]) -> Steps[None]:
        if page := [entry for entry in page if entry[0][:ID_BYTES] in indexes]:
            # Read before the catalog said so, an entry cannot be that of a later build.
            yield from job.catalog.load()
            dropped = {id for known in job.catalog.types.values() for id in known if known[id].dropped}
            yield from job.client.write(
                [
                    DeleteEntry(at, key, written_at(state))
                    for at, key, state in page
                    if at[:ID_BYTES] in dropped
                ]
            )

    return (yield from job.browse("entries", "Clearing index entries", visit)) if indexes else True


def purge_claims(job: Job, constraints: Collection[bytes]) -> Steps[bool]:
    def is_kept(owner: Row | None, id: bytes) -> bool:
        known = job.catalog.types.get(owner.type or "", {}) if owner else {}
        return id in known and not known[id].dropped

    def visit(page: list[Row]) -> Steps[None]:
        ours = [row for row in page if constraint_in(row.key) in constraints]
        if claims := [row for row in (yield from job.states(ours)).values() if row.intent is None]:
            # Another type may still have the constraint, or another run may be building it again.
            yield from job.catalog.load()
            owners = yield from job.read({claim.owner for claim in claims if claim.owner})
            unkept = [
                row for row in claims if not is_kept(owners.get(row.owner or ""), constraint_in(row.key))
            ]
            yield from release(job.client, unkept)

    return (yield from job.browse("claims", "Clearing claims", visit)) if constraints else True
