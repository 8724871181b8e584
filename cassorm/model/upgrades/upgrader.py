"""Bring a stored row to the form that its class reads.

A row lists the steps that it has had, so each runs on it once, whoever has written it meanwhile. It also
lists the fields that are None in it: any other field that it lacks is newer than the row.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import lru_cache
from pickle import UnpicklingError
from typing import TYPE_CHECKING

from msgspec import DecodeError, json, structs

from cassorm.exc import CorruptData, InvalidValue
from cassorm.limits import MAX_ENTITY_BYTES
from cassorm.model.attributes import Property
from cassorm.model.declaring.fields import UNSET
from cassorm.model.upgrades.lineage import TOKEN_LENGTH, Declared
from cassorm.model.upgrades.old_row import STEPS_DONE, OldRow
from cassorm.protocol.upgrades import upgraded
from cassorm.store.requests import Row
from cassorm.values import Unfit

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper
    from cassorm.model.state import State

_ANY_FIELD = "*"
_decode_mark = json.Decoder(tuple[str, dict[str, int]]).decode
_decode_keys = json.Decoder(frozenset[str]).decode


@lru_cache(1024)
def nones_in(storeversion: str | None) -> frozenset[str] | None:
    """The fields that a row lacks because they are None. None if some writer of the row did not tell."""
    try:
        return _decode_keys((storeversion or "")[1:])
    except DecodeError:
        return None


@lru_cache(1024)
def listing_of(nones: frozenset[str]) -> str:
    return "1" + json.encode(sorted(nones)).decode()


_NO_NONES = listing_of(frozenset())


class Upgrader:
    """For the rows of one stored class. `mark` is what a row has under `STEPS_DONE` after all its steps."""

    def __init__(self, mapper: Mapper) -> None:
        self._mapper, self._steps = mapper, mapper.lineage.steps
        self._tokens = "".join(each.token for each in self._steps)
        # For older code: the last step to have changed each field, by which it tells what it can still read.
        changed = {
            name: count
            for count, each in enumerate(self._steps, 1)
            if each.step.kind != "add"
            for name in ([_ANY_FIELD] if each.step.names is None else each.step.names)
        }
        self.mark = json.encode([self._tokens, changed]).decode() if self._steps else None
        self.stamp = {STEPS_DONE: self.mark} if self.mark else {}
        self._optional = frozenset(each.key for each in mapper.properties if each.codec.optional)
        self.defaulted = [each for each in mapper.properties if each.codec.optional and _has_default(each)]

    def present(self, row: Row) -> Row:
        """A stored row after its steps, with the defaults of the optional fields that are newer than it."""
        if row.props.get(STEPS_DONE) != self.mark:
            row = self.stepped(row)
        for each in self.defaulted:
            if each.key not in row.props:
                return self._with_defaults(row, self.defaulted)
        return row

    def stepped(self, row: Row) -> Row:
        """The row after the steps that it has not had; itself if there are none. Raises `CorruptData`."""
        steps = self.pending(row)
        if not steps:
            return row
        mapper, nones = self._mapper, nones_in(row.storeversion)
        old = OldRow(row, row.key.removeprefix(mapper.id_prefix), set(nones or ()))
        for each in steps:
            old._at, old._writable = (each.step.names or [None])[0], each.step.names
            try:
                each.step.apply(old)
            except Exception as error:  # a user's function may raise anything
                subject = mapper.name if old._at is None else f"{mapper.name}.{old._at}"
                raise CorruptData(
                    f'{subject} of the entity {row.key!r} cannot be upgraded by the step "{each}": '
                    f"{str(error).rstrip('.') or type(error).__name__}. The row is left as it is. "
                    "Make the step fit it, or correct it with the earlier release."
                ) from error
        old._cells["props"] |= self.stamp
        sizes = {key: len(text.encode()) for cells in old._cells.values() for key, text in cells.items()}
        if sum(sizes.values()) > MAX_ENTITY_BYTES:
            raise CorruptData(
                f"{mapper.name}.{max(sizes, key=sizes.__getitem__)} of the entity {row.key!r} cannot be "
                "upgraded: the steps take the row past 8 MiB. It is left as it is. Make the steps fit it."
            )
        storeversion = row.storeversion if nones is None else listing_of(frozenset(old._nones))
        row = upgraded(row, type=mapper.type_name, storeversion=storeversion, **old._cells)
        # Some values are decoded only when used, and by then the row might have been stored as upgraded.
        for attribute in mapper.cells:
            attribute.value_in(row)
        return row

    def pending(self, row: Row) -> list[Declared]:
        """Raises `CorruptData` if the row has had other steps, or later ones that the class must heed."""
        mapper, mark = self._mapper, row.props.get(STEPS_DONE)
        if mark == self.mark:
            return []
        try:
            tokens, changed = ("", {}) if mark is None else _decode_mark(mark)
        except DecodeError:
            tokens, changed = "?", {}
        if self._tokens.startswith(tokens):
            return list(self._steps[len(tokens) // TOKEN_LENGTH :])
        if not tokens.startswith(self._tokens) or len(tokens) % TOKEN_LENGTH:
            raise CorruptData(
                f"{mapper.name} {row.key!r} has had other upgrade steps than {mapper.name} declares. The "
                "row is left as it is. Put back the steps that were edited, moved or removed, and add new "
                "ones after all others, those of subclasses included."
            )
        for attribute in mapper.cells:
            if max(changed.get(attribute.key, 0), changed.get(_ANY_FIELD, 0)) > len(self._steps):
                raise CorruptData(
                    f"{attribute.label} of the entity {row.key!r} cannot be read: an upgrade step that this "
                    "program's model lacks has changed it. The row is left as it is. Deploy the newer model."
                )
        return []

    def take_over(self, state: State, stamp: dict[str, str]) -> None:
        """An entity comes from a pickle, which another release may have made. Steps run only on rows."""
        if steps := self.pending(Row(state.key, props=stamp)):
            raise UnpicklingError(
                f'{self._mapper.name} {state.key!r} was pickled before the step "{steps[0]}", so its values '
                "are in an older form. Read it from the store."
            )
        row = state.row
        if row and state.draft and (newer := self._with_defaults(row, self.defaulted)) is not row:
            defaults = {key: text for key, text in newer.props.items() if key not in row.props}
            draft = structs.replace(state.draft, props=defaults | state.draft.props)
            state.row, state.draft = newer, newer if state.draft is row else draft

    def settled(self, row: Row, attributes: Collection[Property]) -> Row:
        """A stored row after its steps, in which these fields no longer depend on their defaults."""
        row = self._with_defaults(self.stepped(row), attributes)
        nones = nones_in(row.storeversion)
        absent = {each.key for each in attributes}.difference(row.props)
        if nones is None or absent <= nones:
            return row
        return upgraded(row, storeversion=listing_of(nones | absent))

    def _with_defaults(self, row: Row, attributes: Iterable[Property]) -> Row:
        nones, texts = nones_in(row.storeversion), {}
        for each in attributes:
            if each.key in row.props:
                continue
            if each.codec.optional and (nones is None or each.key in nones or not _has_default(each)):
                continue
            try:
                if (value := each.default_for(row)) is not None or not each.codec.optional:
                    texts[each.key] = each.codec.encode(value)
            except Unfit as unfit:
                raise InvalidValue(unfit.about(f"The default of {each.label}")) from None
        return upgraded(row, props=row.props | texts) if texts else row

    def storeversion(self, draft: Row) -> str:
        """That of a draft about to be stored. Where a row does not list its Nones, nobody can begin to."""
        if draft.version is None and draft.storeversion is None:
            return listing_of(self._optional.difference(draft.props)) if self._optional else _NO_NONES
        nones = nones_in(draft.storeversion)
        return "1" if nones is None else listing_of((nones | self._optional).difference(draft.props))


def _has_default(attribute: Property) -> bool:
    default = attribute.field.default
    return default is not UNSET and default is not None and not getattr(default, "takes_self", False)


class Forms:
    """For the rows of a class and its subclasses, under their present type names and their former ones."""

    def __init__(self, mapper: Mapper) -> None:
        members = mapper.family.values()
        self.former_types = [name for member in members for name in member.lineage.former_types]
        self.types: dict[str | None, Upgrader] = {
            name: member.upgrader for member in members for name in member.stored_as
        }
        self.is_plain = not any(each.mark or each.defaulted for each in self.types.values())

    def present(self, row: Row) -> Row:
        upgrader = self.types.get(row.type)
        return row if upgrader is None else upgrader.present(row)

    def present_all(self, rows: list[Row]) -> list[Row]:
        """The list itself if it is plain to see that no row needs anything."""
        if self.is_plain:
            for row in rows:
                if STEPS_DONE in row.props:
                    break
            else:
                return rows
        return list(map(self.present, rows))

    def stepped(self, row: Row) -> Row:
        upgrader = self.types.get(row.type)
        return row if upgrader is None else upgrader.stepped(row)
