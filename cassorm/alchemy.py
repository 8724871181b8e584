"""Every private name of SQLAlchemy that cassorm uses: to take statements apart, make results and hook in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from msgspec import Struct
from sqlalchemy import (
    Column,
    ForeignKey,
    Integer,
    MetaData,
    NullPool,
    Select,
    Table,
    UniqueConstraint,
    event,
    inspection,
    orm,
)
from sqlalchemy.engine.result import IteratorResult, SimpleResultMetaData
from sqlalchemy.event.base import _registrars
from sqlalchemy.orm import strategy_options
from sqlalchemy.sql import elements, roles
from sqlalchemy.sql.base import CompileState
from sqlalchemy.sql.selectable import SelectState
from sqlalchemy.util import immutabledict

from cassorm.exc import UnsupportedQuery

Params = Mapping[str, Any]

LABEL_REFERENCE = elements._label_reference
LABEL_NAME = elements._textual_label_reference
inspects = inspection._inspects

# What loader options and with_parent() ask of an attribute, and what aliased() and its like ask of a class.
CRITERIA, WITH_PARENT = "_extra_criteria", "_with_parent"
MAPPER_PROBES = "mapper", "selectable", "_post_inspect"
INTERNAL_ARGUMENTS = "_add_event", "_parent_execute_state"  # of Session.execute()

# Each builder method leaves an attribute on the statement. One that is not listed is a clause not run.
_BOOKKEEPING = {
    *("_all_selected_columns", "_execution_options", "_generate_cache_key", "_is_clone_of", "_label_style"),
    *("_memoized_keys", "_params", "_propagate_attrs", "_cloned_set", "_compile_options"),
    *("exported_columns", "selected_columns", "dialect_kwargs", "dispatch"),
}
_SELECT = _BOOKKEEPING | {
    *("_raw_columns", "_from_obj", "_where_criteria", "_group_by_clauses", "_having_criteria", "_distinct"),
    *("_order_by_clauses", "_limit_clause", "_offset_clause", "_for_update_arg", "_with_options"),
}
_WRITE = _BOOKKEEPING | {
    *("table", "_where_criteria", "_values", "_multi_values", "_returning", "_sort_by_parameter_order"),
    *("_ordered_values", "_maintain_values_ordering", "_with_options", "_inline"),
}

_JOIN = "join()", "Filter with has() or any(), and load related entities with selectinload()."
_TEXT = "The store is not sent SQL, so leave it out."
_REFUSALS = {
    "_setup_joins": _JOIN,
    "_distinct_on": ("DISTINCT ON", "Use group_by(), or a plain distinct()."),
    "_pre_columns_clause": ("DISTINCT ON", "Use group_by(), or a plain distinct()."),
    "_fetch_clause": ("fetch()", "Use limit()."),
    "_fetch_clause_options": ("fetch()", "Use limit()."),
    "_prefixes": ("prefix_with()", _TEXT),
    "_suffixes": ("suffix_with()", _TEXT),
    "_hints": ("with_hint()", _TEXT),
    "_statement_hints": ("with_statement_hint()", _TEXT),
    "_independent_ctes": ("add_cte()", "Run the statements one after another."),
    "_independent_ctes_opts": ("add_cte()", "Run the statements one after another."),
    "_correlate": ("correlate()", "Filter with has() or any()."),
    "_correlate_except": ("correlate_except()", "Filter with has() or any()."),
    "_select_names": ("from_select()", "Run the select, and insert its results."),
    "select": ("from_select()", "Run the select, and insert its results."),
    "_post_values_clause": ("ON CONFLICT", 'Use session.merge(), or bulk_load(on_duplicate="replace").'),
    "_return_defaults": ("return_defaults()", "Use returning()."),
    "dialect_options": ("another database's option", "Leave it out."),
}


def unsupported(what: object, remedy: str) -> UnsupportedQuery:
    return UnsupportedQuery(f"cassorm cannot run {what}. {remedy}")


def _refuse_others(statement: Any, known: set[str]) -> None:
    state = vars(statement)
    for name in sorted(state.keys() - known):
        value = state[name]
        if name == "_memoized_select_entities":  # with_only_columns() moves joins and options here
            if any(earlier._setup_joins for earlier in value):
                raise unsupported(*_JOIN)
        elif name == "dialect_options":
            if statement.dialect_kwargs:
                raise unsupported(*_REFUSALS[name])
        elif isinstance(value, elements.ClauseElement) or value:
            raise unsupported(*_REFUSALS.get(name, (f"the clause {name.strip('_')}", "Leave it out.")))


class SelectClauses(Struct):
    columns: Sequence[Any]
    froms: Sequence[Any]
    where: Sequence[Any]
    group_by: Sequence[Any]
    having: Sequence[Any]
    order_by: Sequence[Any]
    limit: Any
    offset: Any
    distinct: bool
    for_update: bool
    options: Sequence[Any]
    params: Params


def select_clauses(statement: Any, params: Params) -> SelectClauses:
    if not isinstance(statement, Select):
        raise unsupported(
            f"a {type(statement).__name__} here",
            "Give it a select(). In place of a union, use or_(); send raw statements on engine.connect().",
        )
    _refuse_others(statement, _SELECT)
    lock = statement._for_update_arg
    if lock is not None and (lock.nowait or lock.skip_locked):
        raise unsupported(
            "nowait or skip_locked", "A plain with_for_update() never waits: it is checked at the commit."
        )
    if own := getattr(statement, "_params", None):
        params = {**own, **params}
    return SelectClauses(
        statement._raw_columns,
        statement._from_obj,
        statement._where_criteria,
        statement._group_by_clauses,
        statement._having_criteria,
        statement._order_by_clauses,
        statement._limit_clause,
        statement._offset_clause,
        statement._distinct,
        lock is not None,
        statement._with_options,
        params,
    )


class WriteClauses(Struct):
    table: Any
    where: Sequence[Any]
    values: dict[str, Any]
    rows: list[dict[str, Any]]
    """The rows of an insert that has several."""
    returning: Sequence[Any]
    options: Sequence[Any]


def write_clauses(statement: Any, by_name: Callable[[Any, Iterable[Any]], dict[str, Any]]) -> WriteClauses:
    """`by_name` gets the table and the pairs of column and value."""
    _refuse_others(statement, _WRITE)
    state = vars(statement)
    rows = [row for group in state.get("_multi_values", ()) for row in group]
    if not all(isinstance(row, Mapping) for row in rows):
        raise unsupported("an insert of tuples", "Give each row as a dict.")
    return WriteClauses(
        statement.table,
        state.get("_where_criteria", ()),
        by_name(statement.table, state.get("_ordered_values") or (state.get("_values") or {}).items()),
        [by_name(statement.table, row.items()) for row in rows],
        statement._returning,
        statement._with_options,
    )


class Loader(Struct):
    """One step of a loader option. It follows the latest step of the depth before."""

    depth: int
    column: Any
    """None stands for `"*"`."""
    strategy: str | None


def loaders_in(option: Any) -> Iterator[Loader]:
    """The steps of an option. One of depth 0 is a `"*"` on its own, which holds at every depth."""
    if isinstance(option, strategy_options._WildcardLoad):
        yield Loader(0, None, _strategy_of(option))
    elif isinstance(option, strategy_options.Load):
        for step in option.context:
            column = None if step.is_token_strategy else next(iter(step._extra_criteria), None)
            yield Loader(len(step.path) // 2, column, _strategy_of(step))
    else:
        raise unsupported(f"the option {type(option).__name__}", "Put its condition in where().")


def _strategy_of(step: Any) -> str | None:
    strategy = dict(step.strategy or ())
    if "query_expression" in strategy:
        raise unsupported("with_expression()", "Select the expression beside the class.")
    if strategy and "lazy" not in strategy:
        raise unsupported("load_only(), defer() and their like", "Rows are read whole. Select the columns.")
    if step.local_opts.get("recursion_depth"):
        raise unsupported("recursion_depth", "Chain selectinload() once for each level.")
    if step.local_opts.get("innerjoin") or "eager_from_alias" in step.local_opts:
        raise unsupported("innerjoin or contains_eager()", _JOIN[1])
    return strategy.get("lazy")


class Heading(Struct):
    """The names of a result's columns, and for each the class or expression that also looks it up."""

    names: list[str]
    origins: list[tuple[Any]]

    def result(self, rows: Iterable[tuple[Any, ...]]) -> IteratorResult[Any]:
        return IteratorResult(SimpleResultMetaData(self.names, self.origins), iter(rows))

    def scalar_result(self, values: Iterable[Any]) -> IteratorResult[Any]:
        """The result of one column, from its bare values."""
        metadata = SimpleResultMetaData(self.names, self.origins)
        return IteratorResult(metadata, iter(values), _source_supports_scalars=True)

    def write_result(self, rows: Iterable[tuple[Any, ...]], rowcount: int) -> WriteResult:
        result = WriteResult(SimpleResultMetaData(self.names, self.origins), iter(rows))
        result.rowcount = rowcount
        return result


class WriteResult(IteratorResult[Any]):
    rowcount: int
    inserted_primary_key: tuple[str] | None = None


class _Carrier(tuple[Any]):
    """False, since with_expression() asserts that there are no criteria before it can be refused."""

    def __bool__(self) -> bool:
        return False


class _SelectState(SelectState):
    """What `Select.from_statement()` asks, for a statement whose table or columns have `_PLUGIN`."""

    @classmethod
    def from_statement(cls, statement: Any, from_statement: Any) -> NoReturn:
        raise UnsupportedQuery(
            "cassorm cannot run from_statement(). Filter with where(), or send the text on engine.connect()."
        )


CompileState.plugin_for("cassorm", "select")(_SelectState)
_PLUGIN = immutabledict({"compile_state_plugin": "cassorm", "plugin_subject": None})


class PosingColumn(Column[Any], roles.JoinTargetRole):
    """To SQLAlchemy's loader options, every column poses as the one relationship of a stand-in class.

    An option keeps a relationship's extra criteria, so that is where the column itself travels.
    It is a join target only so that `join(User.team)` gets as far as the refusal that has the remedy.
    """

    inherit_cache = True

    is_attribute = True
    is_property = False
    _of_type = None
    _propagate_attrs = _PLUGIN

    @property
    def parent(self) -> Any:
        return stand_in()

    @property
    def prop(self) -> Any:
        return stand_in().attrs["link"]

    @property
    def _extra_criteria(self) -> tuple[PosingColumn]:
        return _Carrier((self,))


@functools.cache
def stand_in() -> orm.Mapper[Any]:
    cls = type("Entity", (), {})
    columns = Column("id", Integer, primary_key=True), Column("link_id", Integer, ForeignKey("entity.id"))
    table = Table("entity", MetaData(), *columns)
    return orm.registry().map_imperatively(cls, table, properties={"link": orm.relationship(cls)})


def refuse_from_statement(table: Table) -> None:
    table._propagate_attrs = _PLUGIN


def column_names(constraint: UniqueConstraint) -> Sequence[Any]:
    """As they were given, for a constraint that has joined no table."""
    return constraint._pending_colargs


class DialectPool(NullPool):
    @property
    def dialect(self) -> object:
        return self._dialect


class Scopable:
    """A session that `scoped_session` can hold."""

    _is_asyncio = False


class _Events(event.Events[Any]):
    @classmethod
    def _accept_with(cls, target: Any, identifier: str) -> Any:
        return None  # whatever was given to `accept_first` has been asked already


def declare_events(target: type, signatures: type, listen: Callable[..., None]) -> list[str]:
    """Give `target` an event for each method of `signatures`, and return their names."""
    methods = {name: method for name, method in vars(signatures).items() if not name.startswith("_")}
    hooks = {"_dispatch_target": target, "_listen": staticmethod(listen)}
    type(signatures.__name__, (_Events,), methods | hooks)
    return list(methods)


def listener_of(event_key: Any) -> Any:
    return event_key._listen_fn


def accept_first(accept: Callable[[Any, str], Any]) -> None:
    """Have `event.listen` ask `accept(target, name)` before all others, for each event declared so far."""
    gate: Any = SimpleNamespace(_accept_with=accept)
    for classes in _registrars.values():
        classes.insert(0, gate)
