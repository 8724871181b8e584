"""Decode a row's immutable values at once. Mutable values and relationships wait for their first read."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cassorm.store.requests import Row

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper

_TEMPLATE = """
def decode(row):
    props = row.props
    try:
        return {{"id": row.key[{skip}:], {cells}}}
    except (KeyError, ValueError):
        return carefully(row)
"""


def compile_decoder(mapper: Mapper) -> Callable[[Row], dict[str, Any]]:
    """One generated dict display is about three times as quick as a loop over the fields."""
    eager = [attribute for attribute in mapper.properties if not attribute.codec.mutable]

    def carefully(row: Row) -> dict[str, Any]:
        return {"id": row.key[len(mapper.id_prefix) :]} | {each.name: each.value_in(row) for each in eager}

    names: dict[str, Any] = {"carefully": carefully}
    cells = []
    for number, attribute in enumerate(eager):
        codec, key = attribute.codec, repr(attribute.key)
        names[f"decode_{number}"] = codec.decode
        if codec.decode is str:
            value = f"props.get({key})" if codec.optional else f"props[{key}]"
        elif codec.optional:
            value = f"decode_{number}(props[{key}]) if {key} in props else None"
        else:
            value = f"decode_{number}(props[{key}])"
        cells.append(f"{attribute.name!r}: {value}")
    exec(_TEMPLATE.format(skip=len(mapper.id_prefix), cells=", ".join(cells)), names)
    decode: Callable[[Row], dict[str, Any]] = names["decode"]
    return decode
