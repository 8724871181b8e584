"""Value objects: fields, defaults and subclasses."""

from __future__ import annotations

import abc
import datetime as dt
import functools
from typing import ClassVar

import attrs
import pytest

from cassorm.values import Unfit, codec_for


@attrs.frozen
class Shape:
    name: str


@attrs.frozen
class Circle(Shape):
    __type_name__ = "com.acme.Shapes$Round"
    radius: float


@attrs.frozen
class Ring(Circle):
    pass


def round_trip(value, annotation=None, **namespace):
    codec = codec_for(annotation or type(value), namespace)
    return codec.decode(codec.encode(value))


def test_the_type_is_written_when_nested_or_a_subclass():
    assert codec_for(Shape).encode(Shape("a")) == '{"name":"a"}'
    assert codec_for(list[Shape]).encode([Shape("a")]) == '[{"name":"a","_type":"Shape"}]'
    assert codec_for(Circle).encode(Ring("a", 1.0)) == '{"name":"a","radius":1.0,"_type":"Ring"}'
    assert codec_for(Shape).encode(Circle("a", 1.0)).endswith(',"_type":"com.acme.Shapes$Round"}')


@pytest.mark.parametrize(
    ("name", "cls"),
    [("com.acme.Shapes$Round", Circle), ("Round", Circle), ("org.x.Outer$Ring", Ring), ("Other", Shape)],
)
def test_the_type_selects_the_class(name, cls):
    assert type(codec_for(Shape).decode(f'{{"name":"a","radius":1,"_type":"{name}"}}')) is cls


def test_subclasses_with_one_name_are_never_mixed_up():
    base = attrs.make_class("Base", [], frozen=True)
    one = attrs.make_class("One", [], bases=(base,), class_body={"__type_name__": "a.Twin"})
    two = attrs.make_class("Two", [], bases=(base,), class_body={"__type_name__": "b.Twin"})
    assert round_trip([one(), two()], list[base]) == [one(), two()]
    with pytest.raises(ValueError, match="share the name 'Twin'"):
        codec_for(base).decode('{"_type":"Twin"}')
    with pytest.raises(Unfit, match="Give it its own __type_name__"):
        codec_for(base).encode(type("Base", (base,), {})())


def test_loading_runs_no_converter_validator_or_post_init():
    calls = []

    @attrs.frozen(cache_hash=True)
    class Price:
        _cents: int = attrs.field(converter=lambda euros: euros * 100, validator=lambda *a: calls.append(a))
        label: str = attrs.field(init=False)

        def __attrs_post_init__(self):
            object.__setattr__(self, "label", f"call {len(calls)}")

    price = Price(3)
    back = round_trip(price)
    assert (back._cents, back.label, len(calls), hash(back)) == (300, "call 1", 1, hash(price))


def test_absent_fields_take_what_init_would_give():
    @attrs.define
    class Note:
        text: str
        due: dt.date | None
        tags: list[str] = attrs.field(default=("new",), converter=list)
        size: int = attrs.Factory(lambda self: len(self.text), takes_self=True)
        title: str = attrs.field(
            default="!", converter=attrs.Converter(lambda end, self: self.text + end, takes_self=True)
        )

    assert codec_for(Note).decode('{"text":"abc","unknown":[1]}') == Note("abc", None)
    with pytest.raises(ValueError, match=r"Note\.text is not stored, and has no default"):
        codec_for(Note).decode("{}")


def test_state_outside_the_fields_is_refused_unless_it_is_a_cache():
    @attrs.define(slots=False)
    class Box:
        side: int

        @functools.cached_property
        def volume(self):
            return self.side**3

    box = Box(2)
    assert box.volume == round_trip(box).volume == 8
    box.colour = "red"
    with pytest.raises(Unfit, match=r"^colour is not a field, and would be lost"):
        round_trip(box)
    del box.colour, box.side
    with pytest.raises(Unfit, match=r"^side is not set"):
        round_trip(box)


def test_local_and_recursive_classes():
    @attrs.frozen
    class Leaf:
        owner: Tree | None = None

    @attrs.frozen
    class Tree:
        only_for_checkers: ClassVar[Missing]  # noqa: F821
        leaf: Leaf
        children: tuple[Tree, ...] = ()

    tree = Tree(Leaf(), (Tree(Leaf(Tree(Leaf()))),))
    assert round_trip(tree, Leaf=Leaf, Tree=Tree) == tree
    codec = codec_for(Tree, {"Leaf": Leaf, "Tree": Tree})
    assert (codec.signature, codec.mutable) == ("Tree(children:list[Tree],leaf:Leaf(owner:Tree))", False)


def test_members_include_those_of_subclasses_but_the_signature_does_not():
    codec = codec_for(Shape | None)
    assert (codec.member("name").kind, codec.member("radius").kind) == ("str", "float")
    assert codec.member("area") is None
    assert codec.signature == "Shape(name:text)"


def test_a_change_in_place_cannot_hide_in_a_subclass():
    @attrs.frozen
    class Base:
        pass

    early = codec_for(Base)
    assert not early.mutable

    @attrs.frozen
    class Fixed(Base):
        inner: Base | None

    @attrs.frozen
    class Listing(Base):
        items: list[int]

    assert early.decode(early.encode(Fixed(Fixed(None)))) == Fixed(Fixed(None))
    late = codec_for(Base)
    assert late.mutable
    with pytest.raises(Unfit, match="Listing can change in place"):
        early.encode(Listing([]))
    with pytest.raises(ValueError, match="Import it before the models are first used"):
        early.decode(late.encode(Listing([])))


def test_an_unsupported_subclass_spoils_only_itself():
    @attrs.frozen
    class Base:
        pass

    @attrs.frozen
    class Wave(Base):
        phase: complex

    codec = codec_for(Base)
    assert not codec.mutable and codec.encode(Base()) == "{}"
    with pytest.raises(Unfit, match=r"Wave\.phase: complex cannot be stored"):
        codec.encode(Wave(1j))


def test_an_abstract_class_needs_a_known_subclass():
    @attrs.frozen
    class Payment(abc.ABC):
        @abc.abstractmethod
        def pay(self): ...

    with pytest.raises(ValueError, match="Payment is abstract"):
        codec_for(Payment).decode('{"_type":"Gone"}')
