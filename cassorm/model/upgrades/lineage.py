"""A class's upgrade steps in their order, and what they say of each field's past."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
from msgspec import json

from cassorm.exc import LimitExceeded
from cassorm.model.attributes import Property, Relationship
from cassorm.model.declaring.habits import suggestion
from cassorm.model.upgrades.old_row import RESERVED, form_of
from cassorm.model.upgrades.steps import Step
from cassorm.protocol.layout import digest
from cassorm.values import Unfit

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper

_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*")
TOKEN_LENGTH = 6


@attrs.frozen
class Declared:
    home: type
    version: str
    order: tuple[int, ...]
    step: Step

    def __str__(self) -> str:
        return f"{self.version}: {self.step}"

    @property
    def token(self) -> str:
        """What tells a step from others for good. Its function and types may be corrected."""
        step = self.step
        subject = step.given if step.kind == "rename_type" else None if step.kind == "run" else step.names
        return digest(json.encode([self.order, step.kind, subject]), TOKEN_LENGTH // 2).hex()

    def may_change(self, key: str) -> bool:
        return self.step.names is None or key in self.step.names


class Lineage:
    def __init__(self, type_name: str, steps: Sequence[Declared]) -> None:
        self.steps = steps
        self.former_types = tuple(each.step.given for each in steps if each.step.kind == "rename_type")
        self.first_type = (*self.former_types, type_name)[0]

    def origin(self, key: str) -> tuple[str, int]:
        """A field's key before the renames that kept its values, and how many steps came before those."""
        for count, each in reversed(list(enumerate(self.steps, 1))):
            if each.step.kind == "rename" and each.step.names and each.step.names[1] == key:
                key = each.step.names[0]
            elif each.may_change(key):
                return key, count
        return key, 0

    def identity(self, key: str) -> str | list[str]:
        """Stands for a field in the id of an index: a rename keeps it, and any other change of values not."""
        key, count = self.origin(key)
        return [key, self.steps[count - 1].token] if count else key

    def fate(self, key: str, start: int, stop: int | None = None) -> str | None:
        """The key that a field has after this slice of the steps. None if they remove it."""
        for each in self.steps[start:stop]:
            if each.step.names and each.step.names[0] == key:
                if each.step.kind == "remove":
                    return None
                if each.step.kind == "rename":
                    key = each.step.names[1]
        return key


def resolve_lineage(mapper: Mapper, faults: list[str]) -> Lineage:
    lineage = lineage_of(mapper, faults)
    faults += [f"{mapper.name}.__upgrades__: {problem}" for problem in _misfits(mapper, lineage)]
    return lineage


def lineage_of(mapper: Mapper, faults: list[str] | None = None) -> Lineage:
    """Its steps and those of all its bases, by version; within one version, a base's come first."""
    steps: list[Declared] = []
    for home in reversed(mapper.cls.__mro__):
        problems: list[str] = []
        own = list(_declared(home, problems)) if "__upgrades__" in vars(home) else []
        steps += [each for each in own if home is mapper.cls or each.step.kind != "rename_type"]
        if faults is not None:
            faults += [f"{home.__name__}.__upgrades__: {problem}" for problem in problems]
    return Lineage(mapper.type_name, sorted(steps, key=lambda each: each.order))


def _declared(home: type, problems: list[str]) -> Iterator[Declared]:
    versions = vars(home)["__upgrades__"]
    if not isinstance(versions, Mapping):
        problems.append('it is no dict. Give each version its steps: {"1.1": [upgrade.rename("a", "b")]}.')
        return
    for version, steps in versions.items():
        if type(version) not in (str, int) or not _VERSION.fullmatch(str(version)):
            problems.append(f'{version!r} is no version. Write 2, or text such as "2.1".')
            continue
        order = tuple(map(int, re.sub(r"(\.0+)+$", "", str(version)).split(".")))
        for step in steps if isinstance(steps, list | tuple) else [steps]:
            if not isinstance(step, Step):
                remedy = "Wrap it in upgrade.run()" if callable(step) else "Make one with cassorm.upgrade"
                problems.append(f"{step!r} in version {version} is no step. {remedy}.")
            elif problem := _fault_in(step):
                problems.append(f'in the step "{version}: {step}", {problem}')
            else:
                yield Declared(home, str(version), order, step)


def _fault_in(step: Step) -> str | None:
    names: Sequence[Any] = [step.given] if step.kind == "rename_type" else step.names or ()
    for name in names:
        if not isinstance(name, str) or not name:
            return f"{name!r} is no name. Give the stored name as text."
        if name in RESERVED and step.kind != "rename_type":
            return f"{name!r} is cassorm's own, and no step can change it."
    if step.kind == "rename" and names[0] == names[1]:
        return "the two names are the same. Remove the step."
    if step.kind in ("convert", "run") and not callable(step.given):
        return f"{step.given!r} is no function. Give one."
    try:
        codecs = [form_of(annotation)[1] for annotation in step.types]
        if step.kind == "add" and step.given is not None and not callable(step.given):
            codecs[0].encode(step.given)
    except (TypeError, Unfit, LimitExceeded) as error:
        return str(error)
    return None


def _misfits(mapper: Mapper, lineage: Lineage) -> Iterator[str]:
    keys = [each.key for each in mapper.attributes.values() if isinstance(each, Property | Relationship)]
    is_whole = len(mapper.attributes) == len(attrs.fields(mapper.cls))  # else a field has a fault of its own
    tokens = set()
    for done, each in enumerate(lineage.steps, 1):
        if each.token in tokens:
            yield f'the step "{each}" cannot be told from an earlier one. Give it a version of its own.'
        tokens.add(each.token)
        if each.step.kind == "rename_type" and each.step.given == mapper.type_name:
            yield f'the step "{each}" names the present `type_name`. Give the former one.'
        if each.home is not mapper.cls or not is_whole or each.step.kind == "remove":
            continue
        for name in (each.step.names or ())[each.step.kind == "rename" :]:
            if (key := lineage.fate(name, done)) is not None and key not in keys:
                yield (
                    f'the step "{each}" leads to {key!r}, which is the stored name of no field.'
                    + (
                        suggestion(key, keys)
                        or f" If it is gone, add upgrade.remove({key!r}) as a later step."
                    )
                )


def check_shared_constraints(mapper: Mapper, faults: list[str]) -> None:
    """Classes that share a constraint must agree on its id, and so on the past of its fields."""
    for unique in mapper.declared_uniques:
        shared = lineage_of(home := mapper.home_of(unique))
        for name in unique.columns:
            key = getattr(mapper.attributes.get(name), "key", None)
            if key is not None and mapper.lineage.identity(key) != shared.identity(key):
                faults.append(
                    f"{mapper.name}.__upgrades__: a step may change {name!r}, which {unique.name} keeps "
                    f"unique in all of {home.name}. Move the step there, or say what it `changes`."
                )
