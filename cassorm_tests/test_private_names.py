"""A library's private names are used in one module, so that a new release of it is checked in one place."""

import ast
import importlib
import re
from pathlib import Path

import pytest

from cassorm_tests.test_architecture import SOURCE, imports

HOMES = {"sqlalchemy": "alchemy.py", "cassandra": "store/cassandra/driver.py"}
PRIVATE = re.compile(r"\b_[A-Za-z]\w*")
PUBLIC_ALL_THE_SAME = {"_fields", "_mapping", "_getframe"}  # of named tuples, of rows and of `sys`
INNER_MODULES = re.compile(
    r"cassandra\.(bytesio|connection|cqltypes|deserializers|io|murmur3|obj_parser|parsing|pool|protocol)\b"
    r"|sqlalchemy\.(event\.\w+|sql\.base|orm\.strategy_options)\b"
)


def bound_by(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr


def is_own(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id in ("self", "cls")


def faults(library, files):
    """A name is the library's if its source has it, and no file of ours defines it."""
    folder = Path(importlib.import_module(library).__file__).parent
    theirs = {name for path in folder.rglob("*.py") for name in PRIVATE.findall(path.read_text("utf-8"))}
    others = {path: text for path, text in files.items() if path not in HOMES.values()}
    nodes = {path: list(ast.walk(ast.parse(text))) for path, text in others.items()}
    theirs -= {name for each in nodes.values() for name in bound_by(each)} | PUBLIC_ALL_THE_SAME
    at_home = theirs & set(PRIVATE.findall((SOURCE / HOMES[library]).read_text("utf-8")))
    for path, text in others.items():
        for name, _ in imports(path, text):
            if name.startswith(f"{library}.") and ("._" in name or INNER_MODULES.match(name)):
                yield f"{path} imports {name}"
        for node in nodes[path]:
            match node:
                case ast.Attribute(attr=name) | ast.keyword(arg=name) if name in theirs:
                    yield f"{path} uses {name}"
                case ast.Constant(value=str(name)) if name in at_home:
                    yield f"{path} uses {name}"


def overrides(library, cls, body):
    """The private names in a class's body that one of its bases has from the library."""
    bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == library]
    targets = [each for node in body if isinstance(node, ast.Assign) for each in node.targets]
    targets += [node.target for node in body if isinstance(node, ast.AnnAssign)]
    names = filter(PRIVATE.fullmatch, bound_by([*body, *targets]))
    return [name for name in names if any(name in vars(base) for base in bases)]


@pytest.fixture(scope="module")
def files():
    return {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in SOURCE.rglob("*.py")}


@pytest.mark.parametrize("library", HOMES)
def test_private_names_stay_at_home(files, library):
    assert HOMES[library] in files
    assert list(faults(library, files)) == []


@pytest.mark.parametrize("library", HOMES)
def test_private_hooks_are_overridden_at_home(files, library):
    found = {}
    for path, text in files.items():
        name = "cassorm." + path.removesuffix(".py").replace("/", ".")
        for node in ast.parse(text).body:
            if isinstance(node, ast.ClassDef) and node.bases:
                cls = getattr(importlib.import_module(name), node.name)
                if names := overrides(library, cls, node.body):
                    found.setdefault(path, []).extend(names)
    found.pop(HOMES[library], None)
    assert found == {}


def test_breaches_are_found():
    text = "from sqlalchemy.event.base import x\na._where_criteria\ngetattr(a, '_raw_columns')\na._ours"
    assert len(list(faults("sqlalchemy", {"query/a.py": text}))) == 3
    text = "from cassandra import protocol\nsession._pools"
    assert len(list(faults("cassandra", {"store/cassandra/a.py": text}))) == 2
    body = ast.parse("_propagate_attrs = 1\ndef _ours(self): ...").body
    assert overrides("sqlalchemy", importlib.import_module("sqlalchemy").Column, body) == ["_propagate_attrs"]
