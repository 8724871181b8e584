"""The model to which the `commands` part migrates."""

from cassorm import Mapped, field
from cassorm_tests.benchmarks.fields import USUAL, base_of


class Item(base_of(USUAL)):
    tag: Mapped[str] = field(index=True)
    name: Mapped[str] = field(unique=True)
    rank: Mapped[int] = field(index=True)
