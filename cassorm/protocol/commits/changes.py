"""The rows that a commit changes, and what each does on finding that its row has moved."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import structs

from cassorm.exc import Conflict, CorruptData, NotUnique
from cassorm.protocol.cells import Meta, edition_of
from cassorm.protocol.client import Client
from cassorm.protocol.deadlines import deadline_of, has_run_out, with_deadline
from cassorm.protocol.indexes.entries import EntryChanges
from cassorm.protocol.layout import Layout
from cassorm.protocol.upgrades import as_draft, as_stored
from cassorm.store.requests import Key, Mutation, Row

_NO_LAYOUT = Layout("")


class Change:
    """One row's step from `old` to the content of `draft`. None is absence; `draft is old` keeps the version.

    `plan` fills in `new`, the state to store, and `entries`. `trusted` says that `old` is known to be on a
    quorum; if not, the row is read first. After the commit it says the same of `new`.
    """

    __slots__ = ("built", "draft", "entries", "fresh", "key", "layout", "new", "obstacle", "old", "trusted")

    new: Row | None
    entries: EntryChanges
    built: frozenset[bytes]

    def __init__(self, key: Key, old: Row | None, draft: Row | None, layout: Layout = _NO_LAYOUT) -> None:
        self.key, self.old, self.draft, self.layout = key, old, draft, layout
        self.trusted = True
        self.fresh = False  # the id was generated here and never tried, so nobody else can be using it
        self.obstacle: Row | None = None  # the holder of the id or value, once that has refused the change

    def plan(self, client: Client, writer: bytes | None = None, now: int = 0) -> None:
        """Inserts that are planned with one `now` have entries of one state, which a store can join."""
        old, draft, now = self.old, self.draft, now or client.microseconds()
        # Each attempt to insert has a birth of its own, so that no entry or writer of another matches it.
        meta = Meta(client.rng.randbytes(8), now) if old is None else Meta.of(old).advanced(now, writer)
        meta.deadline = deadline_of(draft)
        self.new = draft and structs.replace(draft, version=self._next_version(), meta=meta.pack())
        self.entries = EntryChanges(self.layout, old, self.new, meta.tick, now)
        # As of before the commit point: old code may change the row between that and the end of a build.
        self.built = client.catalog.built(self.layout.type_name)

    def _next_version(self) -> str | None:
        if self.old is None:
            return "0"
        if self.draft is self.old:
            return self.old.version
        try:
            return str(int(self.old.version or "") + 1)
        except ValueError:
            raise CorruptData(
                f"The row {self.key!r} has the version {self.old.version!r}, which is not a number. "
                "Nothing was stored. Correct the cell."
            ) from None

    def check_alive(self, now: int) -> None:
        """Call just before the commit point."""

    def rebase(self, current: Row | None) -> None:
        """Go on from the row's present state, or raise if the change no longer holds."""
        if self.draft is self.old:
            self.draft = current
        self.old = current


class EntityChange(Change):
    """`guarded` makes another's guard a conflict too. Rival guards are what make a row serve as a lock."""

    __slots__ = ("guarded",)

    def __init__(
        self,
        layout: Layout,
        key: str,
        old: Row | None,
        draft: Row | None,
        *,
        fresh: bool = False,
        guarded: bool = False,
        trusted: bool = True,
    ) -> None:
        stored = old and as_stored(old)
        draft = stored if draft is old else draft and as_draft(draft)
        self.key, self.old, self.draft, self.layout = key, stored, draft, layout
        self.fresh, self.guarded, self.trusted = fresh, guarded, trusted
        self.obstacle = None

    def check_alive(self, now: int) -> None:
        if self.old is not None and has_run_out(self.old, now):
            raise Conflict(
                f"{self.old.type} {self.key!r} reached the end of its ttl after it was read. "
                "Nothing was stored. Run the transaction again.",
                [self.old.key],
            )

    def rebase(self, current: Row | None) -> None:
        if self.old is None:
            if current is not None:
                raise id_taken(self.layout, current)
        elif edition_of(current) != edition_of(self.old) or (
            self.guarded and current is not None and current.meta != self.old.meta
        ):
            raise conflict_on(self.old, current)
        super().rebase(current)


class ClaimChange(Change):
    """A claim passes from `giver` to `taker`; None is nobody. A swap of values is two of these.

    A claim has the `deadline` of its taker.
    """

    __slots__ = ("deadline", "giver", "name", "taker")

    def __init__(
        self, key: bytes, name: str, giver: str | None = None, taker: str | None = None, deadline: int = 0
    ) -> None:
        super().__init__(key, None, None)
        self.name, self.giver, self.taker, self.deadline = name, giver, taker, deadline

    def assume_free(self) -> ClaimChange:
        """Most new values are free, so only a claim that is given up is read first."""
        self.trusted = self.giver is None
        self.rebase(None)
        return self

    def rebase(self, current: Row | None) -> None:
        owner = current.owner if current else None
        self.old = current
        if owner in (None, self.giver, self.taker):
            self.draft = (
                None if self.taker is None else with_deadline(Row(self.key, owner=self.taker), self.deadline)
            )
        elif self.taker is None:
            self.draft = current  # a release deletes only a claim that is one's own
        else:
            raise value_taken(self.name, owner)


def claims_for(changes: Iterable[EntityChange]) -> list[ClaimChange]:
    """The claims that these changes give up and take, judged on the final state."""
    claims: dict[bytes, ClaimChange] = {}
    for change in changes:
        for constraint in change.layout.constraints:
            before, after = constraint.claim_of(change.old), constraint.claim_of(change.draft)
            if before == after and deadline_of(change.old) == deadline_of(change.draft):
                continue
            assert isinstance(change.key, str)
            if before is not None:
                claims.setdefault(before, ClaimChange(before, constraint.name)).giver = change.key
            if after is not None:
                claim = claims.setdefault(after, ClaimChange(after, constraint.name))
                if claim.taker is not None:
                    raise NotUnique(
                        f"{constraint.name} has the same value in {claim.taker!r} and {change.key!r}. "
                        "Nothing was stored. Change one of them.",
                        constraint.name,
                        claim.taker,
                    )
                claim.taker, claim.deadline = change.key, deadline_of(change.draft)
    return [claim.assume_free() for claim in claims.values()]


def truths_of(changes: Sequence[Change]) -> list[Mutation]:
    return [truth for change in changes for truth in change.entries.truths(change.built)]


def value_taken(name: str, holder: str | None) -> NotUnique:
    return NotUnique(
        f"{name} is already taken by {holder!r}. Nothing was stored. "
        "Use that holder, or choose another value.",
        name,
        holder,
    )


def id_taken(layout: Layout, holder: Row) -> NotUnique:
    return NotUnique(
        f"{layout.type_name}.id {holder.key!r} is already taken by an entity of type {holder.type}. "
        "Nothing was stored. Load or merge that entity, or choose another id; all types share one space.",
        f"{layout.type_name}.id",
        holder.key,
    )


def conflict_on(read: Row, current: Row | None) -> Conflict:
    happened = "deleted" if current is None else "changed"
    return Conflict(
        f"{read.type} {read.key!r} was {happened} by someone else after it was read. Nothing was stored. "
        "Run the transaction again.",
        [read.key],
    )


def rebase_all(changes: Iterable[Change], current: dict[Key, Row]) -> None:
    """A conflict is reported before a taken value, since running again may no longer ask for that value."""
    taken = None
    for change in changes:
        try:
            change.rebase(current.get(change.key))
        except NotUnique as error:
            taken, change.obstacle = taken or error, current.get(change.key)
        change.trusted = True
    if taken:
        raise taken
