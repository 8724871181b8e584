"""The fields of the benchmarks' entities. No stored class is declared here, so `--models` finds none."""

import datetime as dt
import types
from collections.abc import Callable

import attrs

from cassorm import Entity, Mapped

GROUP = 100
START = dt.datetime(2024, 1, 1)


def values(number, tag=None):
    return {
        "tag": tag or f"tag-{number // GROUP}",
        "name": f"Item number {number}",
        "city": "Reykjavik",
        "note": "A note of some forty characters, or so..",
        "stock": number % 1000,
        "rank": number,
        "views": 7 * number,
        "score": number / 8,
        "active": number % 2 == 0,
        "created": START + dt.timedelta(seconds=number),
    }


@attrs.frozen
class Shape:
    """`values` gives the fields of the entity with a number. `suffix` keeps the shapes' classes apart."""

    suffix: str
    values: Callable[[int], dict]
    indexed: tuple[str, ...] = ("tag",)

    @property
    def types(self):
        return {name: type(value) for name, value in self.values(0).items()}


def declare(name, bases, annotations, members=(), **keywords):
    """What a class statement does."""
    body = {"__module__": __name__, "__annotations__": annotations, **dict(members)}
    return types.new_class(name, bases, keywords, lambda namespace: namespace.update(body))


def base_of(shape):
    annotations = {name: Mapped[kind] for name, kind in shape.types.items()}
    return declare(f"Stocked{shape.suffix}", (Entity,), annotations, abstract=True)


USUAL = Shape("", values)
