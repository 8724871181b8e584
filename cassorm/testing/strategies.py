"""Hypothesis strategies made from models."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from cassorm import Entity
from cassorm.model.attributes import Link
from cassorm.model.declaring.habits import suggestion
from cassorm.model.mapping.mapper import Mapper, mapper_of
from cassorm.testing.drawing import Drawing, Ledger, Recipe, stored_classes
from cassorm.testing.values import Strategy

E = TypeVar("E", bound=Entity)
Overrides = Mapping[type[Entity], Mapping[str, Any]]
Recipes = Callable[[Mapper], Recipe]

_NEIGHBOURHOOD = 4
_LEDGER = st.shared(st.builds(Ledger), key="cassorm.testing")  # one for each example


def entities(model: type[E], /, **overrides: Any) -> st.SearchStrategy[E]:
    """New entities of a class or its subclasses, with a few related ones that `session.add` brings along.

    A keyword gives a field a strategy or a value. All that one example draws can be committed together.
    """
    mapper = mapper_of(model)
    stored_classes(mapper)
    own = recipes_for({model: overrides}) if overrides else _plain_recipe
    return cast("st.SearchStrategy[E]", _entity(mapper, own))


def graphs(
    *models: type[Entity], min_size: int = 1, max_size: int = 8, overrides: Overrides | None = None
) -> st.SearchStrategy[list[Entity]]:
    """Lists of new entities that refer to one another, and to nothing outside the list.

    Only required relationships take a list past `max_size`. `overrides` has, by class, what `entities` takes.
    """
    if not 0 <= min_size <= max_size:
        raise InvalidArgument(f"The sizes are {min_size} and {max_size}. Give 0 <= min_size <= max_size.")
    return linked(mappers_of(models), recipes_for(overrides or {}), _LEDGER, min_size, max_size)


def mappers_of(models: Iterable[type[Entity]]) -> list[Mapper]:
    mappers = list(dict.fromkeys(each for model in models for each in stored_classes(mapper_of(model))))
    if not mappers:
        raise InvalidArgument("There are no models to draw from. Name at least one entity class.")
    return mappers


def recipes_for(overrides: Overrides) -> Recipes:
    """A class's overrides hold for its subclasses too, unless they have their own."""
    strategies = {
        model: {name: _strategy(mapper_of(model), name, value) for name, value in fields.items()}
        for model, fields in overrides.items()
    }

    @functools.cache
    def recipe(mapper: Mapper) -> Recipe:
        given: dict[str, Strategy] = {}
        for base in reversed(mapper.cls.__mro__):
            given |= strategies.get(base, {})
        return Recipe(mapper, given) if given else _plain_recipe(mapper)

    return recipe


def _plain_recipe(mapper: Mapper) -> Recipe:
    if Recipe not in mapper.cache:
        mapper.cache[Recipe] = Recipe(mapper, {})
    return cast(Recipe, mapper.cache[Recipe])


def _strategy(mapper: Mapper, name: str, value: Any) -> Strategy:
    if name not in mapper.attributes:
        hint = suggestion(name, mapper.attributes) or f" Choose from {', '.join(mapper.attributes)}."
        raise InvalidArgument(f"{mapper.name} has no field {name!r} to override.{hint}")
    if isinstance(value, st.SearchStrategy):
        return value
    if isinstance(mapper.attributes[name], Link):
        return st.just(value)
    return st.builds(lambda: copy.deepcopy(value))  # a test may change it in place


@st.composite
def _entity(draw: st.DrawFn, mapper: Mapper, own: Recipes) -> Entity:
    drawing = Drawing(draw, draw(_LEDGER), _plain_recipe, _NEIGHBOURHOOD, rooted=True)
    entity = drawing.make(own(draw(st.sampled_from(stored_classes(mapper)))))
    drawing.link()
    return entity


@st.composite
def linked(
    draw: st.DrawFn, mappers: list[Mapper], recipes: Recipes, ledgers: Strategy, least: int, most: int
) -> list[Entity]:
    drawing = Drawing(draw, draw(ledgers), recipes, most, rooted=False)
    # A flag before each entity, unlike a count before all, lets the shrinker drop any one of them.
    while len(drawing.made) < most and (len(drawing.made) < least or draw(st.integers(0, 3))):
        drawing.make(recipes(draw(st.sampled_from(mappers))))
    drawing.link()
    return drawing.made
