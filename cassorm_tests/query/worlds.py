"""Generated models, data and statements, each made alike for cassorm and for SQLAlchemy's ORM on SQLite."""

import datetime as dt
import enum
import itertools
import operator
import types

import attrs
import sqlalchemy as sa
from hypothesis import strategies as st
from sqlalchemy import orm

from cassorm import Entity, backref, field, relationship


class Colour(enum.Enum):
    RED = 1
    GREEN = 2
    BLUE = 3


LONG = "x" * 252  # With what follows, keys fall on both sides of the length at which entries are cut.
TEXTS = [
    "",
    "a",
    "ab",
    "aB",
    "a%",
    "a_b",
    "b",
    "é",
    "𝄞",
    *[LONG + tail for tail in ("", "a", "aa", "xxxxa", "xxxxb")],
]
KINDS = {
    "int": (int, sa.Integer, [-300, -1, 0, 1, 2, 10, 2**40]),
    "str": (str, sa.Text, TEXTS),
    "float": (float, sa.Float, [-2.5, 0.0, 0.25, 1.0, 1e6]),
    "bool": (bool, sa.Boolean, [False, True]),
    "date": (dt.date, sa.Date, [dt.date(1900, 1, 1), dt.date(2024, 2, 29), dt.date(2024, 3, 1)]),
    "datetime": (dt.datetime, sa.DateTime, [dt.datetime(2024, 1, 1, 0, 0, 0, n) for n in (0, 1, 999)]),
    "enum": (Colour, sa.Enum(Colour), list(Colour)),
}
COLUMNS = ("a", "b", "c")
TAGS = ["t", "u", "v", LONG * 2]
OWNERS = ["o1", "o2", "o3"]
IDS = [f"{letter}{digit}" for letter in "pqrs" for digit in ("", *"12345678")]
PATTERNS = [
    "a",
    "a%",
    "a_",
    "%b",
    "%a%",
    "_",
    "%",
    "",
    "a/%",
    "a/_%",
    "A%",
    "%x%a",
    LONG + "%",
    LONG + "xxxx%",
]
_serial = itertools.count()
pick = st.sampled_from


@attrs.frozen
class World:
    kinds: dict
    indexes: list
    stored: dict
    changes: list


def value(kinds, name):
    if name == "tags":
        return st.lists(pick(TAGS), max_size=3)
    return pick([*values(kinds, name), None])


def values(kinds, name):
    return IDS if name == "id" else OWNERS if name == "owner" else KINDS[kinds[name]][2]


@st.composite
def worlds(draw):
    kinds = {name: draw(pick(["str", "int", *KINDS])) for name in COLUMNS}
    index = st.tuples(
        pick([*COLUMNS, *COLUMNS, "owner", "tags", "id"]),
        st.lists(pick([*COLUMNS, "owner"]), max_size=2, unique=True),
        st.booleans(),
        pick([None, 1, 3]),
    )
    indexes = draw(st.lists(index, min_size=2, max_size=6))
    names = [*COLUMNS, "owner", "tags"]
    state = st.fixed_dictionaries({"special": st.booleans(), **{name: value(kinds, name) for name in names}})
    stored = {id: draw(state) for id in IDS[: draw(pick([28, 28, 12, 1]))]}
    change = st.one_of(
        st.tuples(st.just("add"), pick(IDS), state),
        st.tuples(st.just("delete"), pick(IDS), st.none()),
        *[st.tuples(st.just(name), pick(IDS), value(kinds, name)) for name in names],
    )
    return World(kinds, indexes, stored, draw(st.lists(change, max_size=8)))


def cassorm_models(world, indexed):
    """Classes with stored types and ids of their own, so that one store can hold many worlds."""
    name = f"w{next(_serial)}"
    declared = {}
    for first, others, covering, shards in world.indexes if indexed else ():
        columns = tuple(dict.fromkeys([first, *others]))
        options = {"cassandra_covering": covering} | ({"cassandra_shards": shards} if shards else {})
        declared[columns] = sa.Index("by_" + "_".join(columns), *columns, **options)
    A, B, C = (KINDS[world.kinds[column]][0] | None for column in COLUMNS)

    class Owner(Entity, type_name=f"{name}.Owner", id_prefix=f"{name}/owner/"):
        rank: int = field(index=indexed)
        name: str = field(unique=indexed)
        items: "list[Item]" = backref("owner")

    class Item(Entity, type_name=f"{name}.Item", id_prefix=f"{name}/item/"):
        a: A
        b: B
        c: C
        tags: list[str]
        owner: Owner | None = relationship()
        __table_args__ = tuple(declared.values())

    class Special(Item, type_name=f"{name}.Special"):
        pass

    return types.SimpleNamespace(
        Owner=Owner, Item=Item, Special=Special, tags=list, tagged=Item.tags.contains, owner_id=Item.owner
    )


def sql_models(world):
    class Base(orm.DeclarativeBase):
        pass

    class Owner(Base):
        __tablename__ = "owner"
        id = sa.Column(sa.Text, primary_key=True)
        rank = sa.Column(sa.Integer)
        name = sa.Column(sa.Text)
        items = orm.relationship("Item", back_populates="owner")

    class Tag(Base):
        __tablename__ = "tag"
        id = sa.Column(sa.Integer, primary_key=True)
        item = sa.Column(sa.ForeignKey("item.id"))
        text = sa.Column(sa.Text)

    class Item(Base):
        __tablename__ = "item"
        id = sa.Column(sa.Text, primary_key=True)
        type = sa.Column(sa.Text)
        a, b, c = (sa.Column(KINDS[world.kinds[column]][1]) for column in COLUMNS)
        owner_id = sa.Column(sa.ForeignKey("owner.id"))
        owner = orm.relationship(Owner, back_populates="items")
        tags = orm.relationship(Tag, cascade="all, delete-orphan")
        __mapper_args__ = {"polymorphic_on": type, "polymorphic_identity": "item"}  # noqa: RUF012

    class Special(Item):
        __mapper_args__ = {"polymorphic_identity": "special"}  # noqa: RUF012

    return types.SimpleNamespace(
        Base=Base,
        Owner=Owner,
        Item=Item,
        Special=Special,
        tags=lambda texts: [Tag(text=text) for text in texts],
        tagged=lambda text: Item.tags.any(Tag.text == text),
        owner_id=Item.owner_id,
    )


def populate(session, models, world):
    """Commit the stored items, and leave the changes pending."""
    owners = {id: models.Owner(id=id, rank=n % 2, name=id.upper()) for n, id in enumerate(OWNERS)}

    def converted(name, given):
        return models.tags(given) if name == "tags" else owners.get(given) if name == "owner" else given

    def made(id, state):
        fields = {name: converted(name, given) for name, given in state.items() if name != "special"}
        session.add(item := (models.Special if state["special"] else models.Item)(id=id, **fields))
        return item

    session.add_all(owners.values())
    items = {id: made(id, state) for id, state in world.stored.items()}
    session.commit()
    for change, id, given in world.changes:
        if change == "add" and id not in items:
            items[id] = made(id, given)
        elif change == "delete" and items.get(id):
            session.flush()
            session.delete(items[id])
            items[id] = None
        elif change not in ("add", "delete") and items.get(id):
            setattr(items[id], change, converted(change, given))
    session.flush()


def column(models, name):
    return models.owner_id if name == "owner" else getattr(models.Item, name)


ORDERINGS = ["lt", "le", "gt", "ge"]
NAMES = [*COLUMNS, *COLUMNS, "owner", "id"]


def conditions(kinds):
    def on(name):
        known, kind = pick(values(kinds, name)), kinds.get(name, "id")
        same = [other for other in COLUMNS if kinds[other] == kind]
        forms = [
            (pick(["eq", "eq", "ne", "is_distinct_from"]), value(kinds, name)),
            (pick(["eq"]), known),
            (pick(["in_", "in_", "not_in"]), st.lists(value(kinds, name), max_size=4)),
        ]
        if kind != "bool":
            forms += [(pick(ORDERINGS), known), (pick(["between"]), st.tuples(known, known))]
        if kind == "str":
            likes = ["like", "ilike", "not_like", "startswith", "endswith", "contains", "icontains"]
            forms.append((pick(likes), pick(PATTERNS)))
        if kind == "int":
            forms.append((pick(["add", "sub", "mul", "mod", "floordiv"]), pick([-3, 2])))
        if same:
            forms.append((st.tuples(pick(["eq", "ne", "lt", "ge"])), pick(same)))
        return st.one_of([st.tuples(how, st.just(name), what) for how, what in forms])

    plain = pick(NAMES).flatmap(on)
    leaves = st.one_of(
        plain,
        plain.map(tuple),
        plain.map(tuple).map(tuple),
        st.tuples(st.just("tagged"), st.none(), pick(TAGS)),
        st.tuples(st.just("has"), pick(["rank", "name", None]), pick([0, 1])),
    )
    return st.recursive(
        leaves,
        lambda inner: st.one_of(
            st.tuples(pick(["and", "or"]), st.none(), st.lists(inner, min_size=2, max_size=3)),
            st.tuples(st.just("not"), st.none(), inner),
        ),
        max_leaves=4,
    )


def condition(models, spec):
    how, name, what = spec
    if how in ("and", "or"):
        return getattr(sa, how + "_")(*[condition(models, each) for each in what])
    if how == "not":
        return sa.not_(condition(models, what))
    if how == "tagged":
        return models.tagged(what)
    if how == "has":
        criteria = {"rank": {"rank": what}, "name": {"name": OWNERS[what].upper()}, None: {}}
        return models.Item.owner.has(**criteria[name])
    left = column(models, name)
    if isinstance(how, tuple):
        return getattr(operator, how[0])(left, column(models, what))
    if how == "between":
        return left.between(*what)
    if how in ("add", "sub", "mul", "mod", "floordiv"):
        return getattr(operator, how)(left, what) >= 0
    if how in ("eq", "ne", *ORDERINGS):
        return getattr(operator, how)(left, what)
    if "like" in how or how.endswith(("with", "contains")):
        return getattr(left, how)(what, escape="/")
    return getattr(left, how)(what)


@attrs.frozen
class Query:
    shape: str
    where: list
    order: list
    limit: int | None
    offset: int | None
    subject: str


@st.composite
def aimed(draw, world):
    """Conditions and an order that follow the columns of an index, as chance alone seldom makes them."""
    first, others, _, _ = draw(pick(world.indexes))
    names, state = list(dict.fromkeys([first, *others])), draw(pick(list(world.stored.values())))
    pinned = draw(st.integers(len(names) > 1 or first in ("owner", "tags"), len(names)))
    where = []
    for name in names[:pinned]:
        known = pick(TAGS if name == "tags" else values(world.kinds, name))
        if name == "tags":
            where.append(("tagged", None, draw(known)))
        elif name == "id" or draw(st.booleans()):
            where.append(("in_", name, draw(st.lists(known, min_size=2, max_size=5))))
        else:
            where.append(("eq", name, state[name]))
    where += draw(st.lists(conditions(world.kinds), max_size=1))
    descending, nulls = draw(st.booleans()), draw(pick([None, "nulls_first", "nulls_last"]))
    sorted_by = [name for name in names[pinned - draw(pick([0, 0, 1])) :] if name != "tags"]
    order = [(name, descending, nulls) for name in sorted_by[: draw(pick([3, 3, 1]))]]
    order += draw(st.lists(st.tuples(pick(["id", "c"]), st.booleans(), st.none()), max_size=1))
    return Query("items", where, order, draw(pick([1, 2, 5, None])), draw(pick([None, None, 1])), "a")


def queries(kinds):
    sort = st.tuples(pick(NAMES), st.booleans(), pick([None, None, "nulls_first", "nulls_last"]))
    return st.builds(
        Query,
        pick(["items"] * 5 + ["special", "count", "distinct", "totals", "extreme", "groups", "owners"]),
        st.lists(conditions(kinds), max_size=3),
        st.lists(sort, max_size=3),
        pick([None, None, 0, 1, 2, 5]),
        pick([None, None, None, 1, 4]),
        pick(COLUMNS),
    )


def ordering(models, query, explicit):
    """SQLite must be told to put None where PostgreSQL does."""
    for name, descending, nulls in query.order:
        sort = column(models, name).desc() if descending else column(models, name).asc()
        if nulls is None and explicit:
            nulls = "nulls_first" if descending else "nulls_last"
        yield getattr(sort, nulls)() if nulls else sort
