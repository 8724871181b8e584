"""Imports go in one direction, and the driver stays behind the store. Every import counts, wherever it is."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[1] / "cassorm"

# A package may import from its own line and the lines above, so long as there is no cycle.
LAYERS = [
    {"exc", "limits"},
    {"alchemy"},
    {"values"},
    {"store"},
    {"protocol"},
    {"model"},
    {"query"},
    {"engine"},
    {"session"},
    {"maintenance", "transfer"},
    {"__init__", "api", "asyncio", "testing", "dev", "cli", "__main__"},
]
RANKS = {package: rank for rank, layer in enumerate(LAYERS) for package in layer}
DRIVER_USERS = ("store/cassandra/", "dev/")


def imports(path, text):
    """The absolute names that the file at `path`, within the source, imports."""
    package = ".".join(["cassorm", *Path(path).parent.parts])
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def faults(files):
    uses = {}
    for path, text in files.items():
        package = Path(path).parts[0].removesuffix(".py")
        if package not in RANKS:
            yield f"{path} is in no layer"
            continue
        for name in imports(path, text):
            root, inner, *_ = [*name.split("."), None]
            if root == "cassandra" and not path.startswith(DRIVER_USERS):
                yield f"{path} imports the driver"
            elif root == "cassorm":
                used = inner if inner in RANKS else "__init__"
                if RANKS[used] > RANKS[package]:
                    yield f"{path} imports {name}, from a higher layer"
                elif used != package:
                    uses.setdefault(package, set()).add(used)
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as cycle:
        yield f"{' and '.join(sorted(set(cycle.args[1])))} import one another"


def test_the_source_keeps_to_its_layers():
    files = {path.relative_to(SOURCE).as_posix(): path.read_bytes() for path in SOURCE.rglob("*.py")}
    assert "store/requests.py" in files
    assert list(faults(files)) == []


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"store/a.py": "if TYPE_CHECKING:\n from cassorm.model import Entity"}, "higher layer"),
        ({"model/a.py": "def f():\n from .. import session"}, "higher layer"),
        ({"query/a.py": "from cassorm import Session"}, "higher layer"),
        ({"values/a.py": "import cassorm"}, "higher layer"),
        ({"engine/a.py": "import cassandra.cluster"}, "the driver"),
        ({"util.py": ""}, "no layer"),
        ({"dev/a.py": "import cassorm.cli", "cli/a.py": "import cassorm.dev"}, "cli and dev"),
    ],
)
def test_a_breach_is_found(files, fault):
    [found] = faults(files)
    assert fault in found
