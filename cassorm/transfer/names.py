"""Find the class and the field that a file or a command names."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy.exc import ArgumentError

from cassorm.model.attributes import Backref
from cassorm.model.mapping.mapper import Mapper
from cassorm.transfer.faults import Mistake
from cassorm.values.errors import shown


def class_named(name: str, models: Sequence[Mapper]) -> Mapper:
    """A stored class or one of its bases, by type name or else by class name."""
    known = {each: None for model in models for each in [model, *model.ancestors] if each.ancestors}
    found = [each for each in known if each.type_name == name] or [e for e in known if e.name == name]
    found = found or [each for each in known if loosely(each.name) == loosely(name)]
    if len(found) != 1:
        names = ", ".join(sorted(each.type_name for each in found or known))
        raise ArgumentError(
            f"{'Several' if found else 'None'} of the models {'are' if found else 'is'} named {shown(name)}. "
            f"Choose among {names}, or name another module with --models."
        )
    return found[0]


def loosely(name: str) -> str:
    """`First Name`, `firstName` and `first_name` are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


class FieldNames:
    """The attribute that each heading or key stands for. `renames` gives None for one to leave out."""

    def __init__(self, mapper: Mapper, renames: Mapping[str, str | None]) -> None:
        self._mapper = mapper
        self._renames = {loosely(heading) or heading: name for heading, name in renames.items()}
        self._names = [name for name, each in mapper.attributes.items() if not isinstance(each, Backref)]
        self._exact = {name: name for name in self._names if loosely(name) not in self._renames}
        references = [f"{each.name}_id" for each in mapper.relationships]
        self._known = set(map(loosely, [*self._names, *references, *renames])) - {""}

    def knows(self, heading: str) -> bool:
        return loosely(heading) in self._known

    def find(self, heading: str) -> str | None:
        if heading in self._exact:
            return heading
        wanted = self._renames.get(loosely(heading) or heading, heading)
        if wanted is None or wanted in self._names:
            return wanted
        found = _alike(wanted, self._names) or _alike(wanted, self._mapper.attributes)
        if not found and loosely(wanted).endswith("id"):
            found = _alike(loosely(wanted)[:-2], [each.name for each in self._mapper.relationships])
        if len(found) == 1 and found[0] in self._names:
            return found[0]
        raise Mistake(self._why_not(heading, wanted, found))

    def _why_not(self, heading: str, wanted: str, found: Collection[str]) -> str:
        owner = self._mapper.name
        if len(found) > 1:
            reason = f"{shown(wanted)} could be {' or '.join(found)}"
        elif found:
            reason = f"{owner}.{min(found)} is a backref, which is stored on the other side"
        else:
            near = difflib.get_close_matches(loosely(wanted), self._names, 1)
            hint = f"is it {near[0]}?" if near else f"it has {', '.join(self._names)}"
            reason = f"{owner} has no field {shown(wanted)} ({hint})"
        return f"{reason}. Give --column {shown(f'{heading}=FIELD')}, or --ignore {shown(heading)}"


def _alike(name: str, names: Iterable[str]) -> list[str]:
    return [each for each in names if loosely(each) == loosely(name)]
