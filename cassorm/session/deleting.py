"""Deletes and what follows from them: cascades, orphans, and references to the deleted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy.exc import InvalidRequestError

from cassorm.exc import IntegrityError
from cassorm.model import links
from cassorm.model.attributes import Backref, Relationship
from cassorm.model.entity import Entity
from cassorm.model.mapper import Mapper
from cassorm.model.resolve import declarer_of
from cassorm.model.state import state_of
from cassorm.protocol.steps import Steps
from cassorm.query.lookups import referrers
from cassorm.values import order_key

if TYPE_CHECKING:
    from cassorm.session.work import UnitOfWork


class Orphan(NamedTuple):
    """Deleted for having lost its parent. Until the next explicit flush, a new parent brings it back."""

    entity: Entity
    relationship: Relationship
    is_target: bool  # of the relationship; if not, it is the one that has it


def delete_all(work: UnitOfWork, entities: Sequence[Entity]) -> Steps[None]:
    for entity in entities:
        state = state_of(entity)
        if state.row is None and state.owner is not work:
            raise InvalidRequestError(
                f"{state.mapper.name} {state.key!r} is not stored, so it cannot be deleted. Get it "
                "from the session."
            )
        if not state.deleted:
            work.attach(entity)
        work.orphans.pop(state.key, None)
    for entity in (yield from _cascade(work, entities)):
        work.set_deleted(entity, True)


def _cascade(work: UnitOfWork, entities: Iterable[Entity]) -> Steps[list[Entity]]:
    """These entities and all that go with them. Nothing is deleted until all are found."""
    doomed: dict[int, Entity] = {}
    while level := {
        id(each): each
        for each in entities
        if id(each) not in doomed and state_of(each).owner is work and not state_of(each).deleted
    }:
        doomed |= level
        entities = []
        for mapper, group in _by_mapper(level.values()).items():
            yield from work.fetch(mapper, [state.key for state in map(state_of, group) if state.expired])
            for link in mapper.links:
                if "delete" in link.cascades:
                    entities += yield from work.load_related(group, link.name)
    return [each for each in doomed.values() if state_of(each).owner is work]


def follow_changes(work: UnitOfWork, final: bool) -> Steps[None]:
    """Draw the consequences of the changes so far. If `final`, those that cannot be taken back too."""
    twins, work.twins = work.twins, []
    for twin in twins:
        work.attach(twin)
    work.encode_changes()
    while work.unsettled or work.dropped or (final and work.orphans):
        if work.orphans:
            _restore_adopted(work)
        yield from _delete_orphans(work)
        settling = dict(work.unsettled)
        if final:
            settling |= {key: work.changed[key] for key in work.orphans if key in work.changed}
            work.orphans.clear()
        deleted = [
            each for key, each in settling.items() if state_of(each).deleted and key not in work.orphans
        ]
        yield from _end_references(work, deleted)
        for key in settling:
            work.unsettled.pop(key, None)
        work.encode_changes()


def _delete_orphans(work: UnitOfWork) -> Steps[None]:
    orphans: list[Orphan] = []
    targets: dict[Relationship, list[str]] = {}
    for entity, relationship, key in work.dropped:
        if "delete-orphan" in relationship.cascades and not _is_held(work, relationship, key):
            targets.setdefault(relationship, []).append(key)
        if _needs_parent(relationship) and not links.target_keys(entity, relationship):
            orphans.append(Orphan(entity, relationship, False))
    for relationship, keys in targets.items():
        found = yield from work.fetch(relationship.target, keys)
        orphans += [Orphan(entity, relationship, True) for entity in found.values()]
    roots = {id(orphan.entity): orphan for orphan in orphans}
    for entity in (yield from _cascade(work, [orphan.entity for orphan in orphans])):
        work.set_deleted(entity, True)
        work.orphans[state_of(entity).key] = roots.get(id(entity), _CASCADED)
    work.dropped.clear()


_CASCADED = Orphan(None, None, False)  # type: ignore[arg-type]


def _is_held(work: UnitOfWork, relationship: Relationship, key: str) -> bool:
    owners = declarer_of(relationship.mapper, relationship.name)
    return any(work.pending_rows.having(owners, relationship.name, [order_key(key)]))


def _needs_parent(relationship: Relationship) -> bool:
    return any(
        "delete-orphan" in backref.cascades
        for target in relationship.target.family.values()
        for backref in target.backrefs_to(relationship)
    )


def _restore_adopted(work: UnitOfWork) -> None:
    adopted = []
    for key, entity in work.unsettled.items():
        orphan = work.orphans.get(key, _CASCADED)
        if (
            orphan is not _CASCADED
            and not orphan.is_target
            and links.target_keys(entity, orphan.relationship)
        ):
            adopted.append(entity)
        elif not state_of(entity).deleted:
            for relationship in state_of(entity).mapper.relationships:
                if "delete-orphan" in relationship.cascades:
                    found = [work.orphans.get(target) for target in links.target_keys(entity, relationship)]
                    adopted += [orphan.entity for orphan in found if orphan and orphan.is_target]
    for entity in adopted:
        if work.orphans.pop(state_of(entity).key, None):
            work.set_deleted(entity, False)
            adopted += links.neighbours(entity, "delete")
    work.encode_changes()


def _end_references(work: UnitOfWork, deleted: list[Entity]) -> Steps[None]:
    """Take the deleted out of whatever refers to them through a declared backref."""
    links.withdraw_from_backrefs(deleted)
    for mapper, group in _by_mapper(deleted).items():
        keys = {state_of(entity).key for entity in group}
        for backref in mapper.backrefs:
            rows = yield from referrers(work, backref.source, backref.inverse, list(keys))
            members = work.entities(backref.source, rows)
            if "delete" in backref.cascades:
                yield from delete_all(work, members)
            elif not backref.relationship.required:
                for member in members:
                    links.unlink(member, backref.inverse, keys)
            else:
                work.still_needed += [
                    (backref, key) for row in rows for key in backref.relationship.keys_in(row)
                ]


def check_references(work: UnitOfWork) -> Steps[None]:
    """Raise if a required reference to a deleted entity still stands."""
    needed: dict[Backref, list[str]] = {}
    for backref, key in work.still_needed:
        if work.drafts.get(key, True) is None:
            needed.setdefault(backref, []).append(key)
    for backref, keys in needed.items():
        for row in (yield from referrers(work, backref.source, backref.inverse, keys, 1)):
            raise IntegrityError(
                f"{backref.mapper.name} {backref.relationship.value_in(row)!r} cannot be deleted, since "
                f"{backref.relationship.label} of {row.key!r} requires it. Nothing was stored. Change "
                "or delete "
                f'that entity too, or give {backref.label} cascade="all".'
            )
    work.still_needed.clear()


def _by_mapper(entities: Iterable[Entity]) -> dict[Mapper, list[Entity]]:
    groups: dict[Mapper, list[Entity]] = {}
    for entity in entities:
        groups.setdefault(state_of(entity).mapper, []).append(entity)
    return groups
