"""The SQLAlchemy dialects, and the way from a URL to an `Engine` and from an `Engine` to its `Database`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import sqlalchemy
from sqlalchemy import URL, Engine, NullPool, TextClause, TextualSelect
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.exc import ArgumentError
from sqlalchemy.sql.compiler import DDLCompiler, SQLCompiler

from cassorm import alchemy
from cassorm.engine import dbapi
from cassorm.engine.database import Database
from cassorm.engine.url import OPTIONS, check_name, parse_options, parse_url
from cassorm.exc import UnsupportedQuery
from cassorm.store.embedded import EmbeddedStore
from cassorm.store.options import Options

_ENGINE_KEYWORDS = ("echo", "execution_options", "hide_parameters", "isolation_level", "logging_name")
_ISOLATION_LEVELS = ("READ COMMITTED", "SERIALIZABLE", "AUTOCOMMIT")


def create_engine(url: str | URL, **options: Any) -> Engine:
    """An engine for `cassandra://host/keyspace` or `cassandra+embedded:///path.db`. It connects on first use.

    `sqlalchemy.create_engine` gives the same engine; this explains more mistakes.
    """
    parsed = parse_url(url)
    for name in options:
        check_name(name, (*OPTIONS, *_ENGINE_KEYWORDS))
    return sqlalchemy.create_engine(parsed, **options)


def database_of(engine: Engine) -> Database:
    dialect = engine.dialect if isinstance(engine, Engine) else None
    if not isinstance(dialect, _Dialect):
        if isinstance(getattr(getattr(engine, "sync_engine", None), "dialect", None), _Dialect):
            raise ArgumentError(
                "This would block the event loop. Use cassorm.asyncio, or give `engine.sync_engine`."
            )
        found = f"an engine for {dialect.name}" if dialect else type(engine).__name__
        raise ArgumentError(
            f"cassorm needs an engine of its own, not {found}. Use cassorm.create_engine(url)."
        )
    dialect.database.logger = engine.logger  # setting `engine.echo` replaces it
    dialect.database.hide_parameters = engine.hide_parameters
    return dialect.database


def _refuse_schema(*args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedQuery("cassorm has no SQL tables to create or reflect. Use cassorm.create_all(engine).")


class _TextCompiler(SQLCompiler):
    def __init__(self, dialect: Any, statement: Any, *args: Any, **kwargs: Any) -> None:
        if statement is not None and not isinstance(statement, TextClause | TextualSelect):
            raise UnsupportedQuery(
                f"A Connection runs only raw text() statements, not a {type(statement).__name__}. "
                "Run it in a cassorm.Session."
            )
        super().__init__(dialect, statement, *args, **kwargs)


class _NoDDLCompiler(DDLCompiler):
    def process(self, obj: Any, **kwargs: Any) -> str:
        _refuse_schema()


class _Pool(alchemy.DialectPool):
    def dispose(self) -> None:
        """Unlike the `engine_disposed` event, this is skipped by `dispose(close=False)`."""
        assert isinstance(self.dialect, _Dialect)
        self.dialect.database.close()


class _Dialect(DefaultDialect):
    name = "cassandra"
    poolclass = _Pool
    statement_compiler = _TextCompiler
    ddl_compiler = _NoDDLCompiler
    supports_sane_rowcount = supports_sane_multi_rowcount = False
    has_table = get_table_names = get_columns = _refuse_schema

    database: Database

    def __init__(
        self,
        # create_engine() hands a dialect only the keywords that its signature names.
        table: Any = None,
        create_if_missing: Any = None,
        replication_factor: Any = None,
        app_version: Any = None,
        consistency: Any = None,
        local_dc: Any = None,
        tls: Any = None,
        tls_ca: Any = None,
        timeout: Any = None,
        scans: Any = None,
        auth_provider: Any = None,
        ssl_context: Any = None,
        cluster_builder: Any = None,
        hide_parameters: bool = True,
        isolation_level: str | None = None,
        connect_args: Any = None,
        poolclass: Any = NullPool,
        **kwargs: Any,
    ) -> None:
        given = locals()
        super().__init__(**kwargs)
        self._keywords = {name: given[name] for name in OPTIONS}
        self._hide_parameters = hide_parameters is not False
        self._isolation_level = isolation_level
        if connect_args or poolclass is not NullPool:  # sessions would never see them
            check_name("connect_args" if connect_args else "poolclass", OPTIONS)

    @classmethod
    def import_dbapi(cls) -> Any:
        return dbapi

    def make_store(self, options: Options) -> Any:
        raise NotImplementedError

    def create_connect_args(self, url: URL) -> tuple[list[Any], dict[str, Any]]:
        options = parse_options(url, self._keywords)
        store = self.make_store(options)
        self.database = Database(options, store)
        return [self.database], {}

    def connect(self, *cargs: Any, **cparams: Any) -> Any:
        return dbapi.Connection(*cargs)

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        dialect = engine.dialect
        assert isinstance(dialect, _Dialect)
        dialect.database.span_attributes = (
            {"db.system.name": "sqlite"}
            if isinstance(dialect, EmbeddedDialect)
            else {"db.system.name": "cassandra", "db.namespace": dialect.database.options.keyspace}
        )
        dialect.database.logger = engine.logger
        engine.hide_parameters = dialect._hide_parameters
        if dialect._isolation_level is not None:  # so that sessions find it in one place
            engine.update_execution_options(isolation_level=dialect._isolation_level)

    def set_engine_execution_options(self, engine: Engine, opts: Mapping[str, Any]) -> None:
        level = opts.get("isolation_level", _ISOLATION_LEVELS[0])
        if str(level).replace("_", " ").upper() not in _ISOLATION_LEVELS:
            raise ArgumentError(
                f"The option 'isolation_level' must be 'READ COMMITTED' or 'SERIALIZABLE', not {level!r}."
            )
        super().set_engine_execution_options(engine, opts)

    def get_isolation_level_values(self, dbapi_conn: Any) -> Any:
        return _ISOLATION_LEVELS

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return dbapi_connection.isolation_level

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        dbapi_connection.isolation_level = level  # a lone raw statement meets every level


class CassandraDialect(_Dialect):
    driver = "cassandra-driver"
    supports_statement_cache = True
    supports_native_boolean = supports_native_decimal = supports_native_uuid = True

    def make_store(self, options: Options) -> Any:
        from cassorm.store.cassandra import CassandraStore  # the driver is slow to import

        return CassandraStore(options)


class EmbeddedDialect(_Dialect):
    driver = "embedded"
    supports_statement_cache = True

    def make_store(self, options: Options) -> Any:
        return EmbeddedStore(options)
