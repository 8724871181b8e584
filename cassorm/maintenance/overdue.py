"""Find what has run out long ago and is still stored, and delete it.

The store drops nearly all of it unasked. Cassandra keeps what runs out after 2037.
"""

from __future__ import annotations

from collections.abc import Sequence

from cassorm.maintenance.entries import Indexes, Stored
from cassorm.maintenance.findings import Finding
from cassorm.maintenance.job import Job
from cassorm.protocol.commits.reaping import reap
from cassorm.protocol.deadlines import MARGIN, has_run_out
from cassorm.protocol.indexes.entries import entry_has_run_out, written_at
from cassorm.protocol.layout import ID_BYTES, id_in
from cassorm.protocol.recovery.settle import new_age
from cassorm.protocol.steps import Steps
from cassorm.store.requests import DeleteEntry, Row

_KIND, _DETAIL = "past its ttl", "nobody sees it, but it still takes space"


def _long_ago(job: Job) -> int:
    return job.client.microseconds() - 2 * MARGIN * 1_000_000


def check_rows(job: Job, page: Sequence[Row], *, mend: bool) -> Steps[None]:
    """For entities and claims, as they were browsed."""
    long_ago = _long_ago(job)
    if rows := [row for row in page if row.intent is None and has_run_out(row, long_ago)]:
        mended = mend and (yield from reap(job.client, rows, (), new_age(job.client)))
        for row in rows:
            job.report.add(Finding(_KIND, row.type or "a claim", row.owner or row.key, _DETAIL, mended))


def check_entries(job: Job, indexes: Indexes, page: Sequence[Stored], *, mend: bool) -> Steps[None]:
    long_ago = _long_ago(job)
    found = [each for each in page if each[0][:ID_BYTES] in indexes and entry_has_run_out(each[2], long_ago)]
    if mend:
        yield from job.client.write([DeleteEntry(at, key, written_at(state)) for at, key, state in found])
    for partition, key, _ in found:
        mapper, index = indexes[partition[:ID_BYTES]]
        job.report.add(Finding(_KIND, f"{mapper.name}.{index.name}", id_in(key), _DETAIL, mend))
