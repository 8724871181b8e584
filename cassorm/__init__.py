"""SQLAlchemy's promises, on Cassandra.

The names in `cassorm.api` are imported at the first use of one, so that `cassorm --help` loads none.
"""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cassorm.api import *  # noqa: F403
else:
    _ELSEWHERE = {
        **dict.fromkeys(
            ("select", "insert", "update", "delete", "func", "event", "Index", "UniqueConstraint"),
            "Import it from sqlalchemy.",
        ),
        **dict.fromkeys(("selectinload", "joinedload", "raiseload"), "Import it from sqlalchemy.orm."),
        **dict.fromkeys(
            ("AsyncSession", "async_sessionmaker", "create_async_engine"), "Import it from cassorm.asyncio."
        ),
        **dict.fromkeys(("mapped_column", "Column"), "Use field()."),
        **dict.fromkeys(("DeclarativeBase", "declarative_base"), "Derive models from Entity."),
        "ForeignKey": "A relationship() needs none.",
    }

    def __getattr__(name):
        if name in _ELSEWHERE:  # an import statement would drop the message of an AttributeError
            raise ImportError(f"cassorm has no {name}. {_ELSEWHERE[name]}", name=__name__)
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        api = importlib.import_module("cassorm.api")
        globals().update({each: getattr(api, each) for each in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'cassorm' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
