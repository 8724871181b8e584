"""`migrate`, `check` and `repair`, as blocking calls."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import ArgumentError

from cassorm.engine.database import Database
from cassorm.engine.dialect import database_of
from cassorm.engine.schema import stored_mappers
from cassorm.exc import CommitUnknown, Unavailable
from cassorm.maintenance.audit import Audit
from cassorm.maintenance.findings import Report
from cassorm.maintenance.job import Job, Progress
from cassorm.maintenance.migration import Migration, make_plan
from cassorm.maintenance.plan import Plan
from cassorm.model.entity import Entity
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Store

T = TypeVar("T")


def migrate(
    engine: Engine,
    entities: Iterable[type[Entity]] | None = None,
    *,
    dry_run: bool = False,
    drop: bool = False,
    request_life: float | None = None,
    all_replicas: bool = True,
    progress: Progress | None = None,
) -> Plan:
    """Fit the rows, indexes and constraints to these classes, or to all that are declared.

    Returns the plan. Raises `MigrationBlocked` if it would destroy something and `drop` is off, or if rows
    stand in the way. `request_life` is the most seconds that a write may be on its way: by default, twice
    the engine's `timeout`. Without `all_replicas` a replica may be down; a row that only it has is missed.
    """
    database = database_of(engine)
    if request_life is None:
        request_life = 2 * database.options.timeout
    if not (isinstance(request_life, int | float) and 0 <= request_life < math.inf):
        raise ArgumentError(f"`request_life` is {request_life!r}. Give a number of seconds.")
    job = _job(database, entities, progress)
    if dry_run:
        return database.run(make_plan(job))
    store = database.store.with_consistency("ALL") if all_replicas else None
    return _run(database, Migration(job, drop=drop, request_life=request_life).run(), store)


def check(
    engine: Engine, entities: Iterable[type[Entity]] | None = None, *, progress: Progress | None = None
) -> Report:
    """Compare the rows with the indexes and claims. The report's `faults` is 0 if they agree."""
    database = database_of(engine)
    job = _job(database, entities, progress)
    database.run(Audit(job).run())
    return job.report


def repair(
    engine: Engine,
    entities: Iterable[type[Entity]] | None = None,
    *,
    clear_dangling: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Check, and mend all that follows from the rows. The report's `faults` counts what is left.

    `clear_dangling` also takes out references to missing entities, unless they are required.
    """
    database = database_of(engine)
    job = _job(database, entities, progress)
    _run(database, Audit(job, mend=True, clear_dangling=clear_dangling).run())
    return job.report


def _job(database: Database, entities: Iterable[type[Entity]] | None, progress: Progress | None) -> Job:
    mappers = stored_mappers(entities)
    for mapper in mappers:
        database.layout_for(mapper)
    return Job(database.client, mappers, progress)


def _run(database: Database, steps: Steps[T], store: Store | None = None) -> T:
    try:
        return database.run(steps, store)
    except (Unavailable, CommitUnknown) as error:
        cause = str(error).partition(" Nothing was stored.")[0].partition(" Call resolve()")[0]
        needs = "every replica answers" if store else "the store answers"
        raise Unavailable(f"{cause} The work so far is kept. Run it again when {needs}.") from error
