"""The model into which the `commands` part imports."""

from cassorm import Mapped, field
from cassorm_tests.benchmarks.fields import USUAL, base_of


class Item(base_of(USUAL)):
    tag: Mapped[str] = field(index=True)
