"""What a pass over the store has found."""

from __future__ import annotations

from msgspec import Struct, field

MOST_LISTED = 1000

FAULTS = frozenset(
    {
        "unreadable row",
        "missing entry",
        "stale entry",
        "missing claim",
        "stale claim",
        "duplicate",
        "dangling reference",
    }
)
"""The kinds that can make a query or a commit go wrong. The others arise in normal use."""


class Finding(Struct, frozen=True):
    """One fault or note: its `kind`, the `subject` and `id` that it concerns, and whether it was `mended`."""

    kind: str
    subject: str  # a type, attribute, index or constraint
    id: str | None  # the stored id of the entity concerned
    detail: str
    mended: bool = False

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS and not self.mended

    def __str__(self) -> str:
        about = self.subject if self.id is None else f"{self.subject} of {self.id!r}"
        return f"{self.kind}: {about}: {self.detail}"


class Report(Struct):
    """What `check` or `repair` found. `faults` counts those that still stand.

    `found` and `mended` count by kind. `findings` lists the first 1,000 of each kind.
    """

    faults: int = 0  # that still stand
    examined: dict[str, int] = field(default_factory=dict)
    found: dict[str, int] = field(default_factory=dict)
    mended: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        kind = finding.kind
        self.faults += finding.is_fault
        self.found[kind] = self.found.get(kind, 0) + 1
        if finding.mended:
            self.mended[kind] = self.mended.get(kind, 0) + 1
        if self.found[kind] <= MOST_LISTED:
            self.findings.append(finding)
