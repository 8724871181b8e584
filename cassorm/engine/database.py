"""What an engine stands for: a store, this process's standing in the protocol, and the blocking loop."""

from __future__ import annotations

import logging
import os
import random
import time
import weakref
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from sqlalchemy.exc import InvalidRequestError

from cassorm.engine.background import Background
from cassorm.engine.dbapi import RawStore
from cassorm.engine.echo import log_wave, logging_requests
from cassorm.exc import CommitUnknown
from cassorm.model.mapping.mapper import Mapper
from cassorm.protocol.client import Client
from cassorm.protocol.layout import Layout
from cassorm.protocol.steps import Pause, Steps
from cassorm.store.options import Options
from cassorm.store.requests import Request, Store

T = TypeVar("T")

_databases: weakref.WeakSet[Database] = weakref.WeakSet()


class Database:
    logger: Any = logging.getLogger("cassorm")
    hide_parameters = True

    def __init__(self, options: Options, store: Store) -> None:
        self.options, self.store = options, store
        self.background = Background(store)
        # Transaction ids come from the system, since a seeded generator repeats itself after a fork.
        self.client = Client(
            self.background.defer,
            timeout=options.timeout,
            create_if_missing=options.create_if_missing,
            rng=random.SystemRandom(),
        )
        self.span_attributes: dict[str, str] = {}
        self._modules: dict[str, str] = {}
        _databases.add(self)

    def run(self, steps: Steps[T], store: Store | None = None) -> T:
        """Drive steps to their end, blocking."""
        execute = (store or self.store).execute
        steps = self.echoing(steps)
        try:
            step = steps.send(None)
            while True:
                if isinstance(step, Pause):
                    time.sleep(step.seconds)
                    step = steps.send(None)
                else:
                    step = steps.send(execute(step))
        except StopIteration as finished:
            result: T = finished.value
            return result
        finally:
            steps.close()  # after an interrupt, this lets a commit defer its tidying

    def raw(self, statement: str, parameters: Any, /) -> Any:
        """A statement in the store's own language reads no intents, so this process's commits go in first."""
        self.background.drain()
        return cast(RawStore, self.store).raw(statement, parameters)

    def echoing(self, steps: Steps[T]) -> Steps[T]:
        if self.logger.isEnabledFor(logging.INFO):
            return logging_requests(steps, self.logger, self.hide_parameters)
        return steps

    def echo(self, wave: Sequence[Request]) -> None:
        if self.logger.isEnabledFor(logging.INFO):
            log_wave(wave, self.logger, self.hide_parameters)

    def bind_resolver(self, unknown: CommitUnknown) -> None:
        """The protocol's resolver gives steps; a blocking caller wants the answer."""
        if steps := unknown.resolver:

            def resolve() -> bool:
                try:
                    return bool(self.run(steps()))
                except CommitUnknown as still_unknown:
                    self.bind_resolver(still_unknown)
                    raise

            unknown.resolver = resolve

    def layout_for(self, mapper: Mapper) -> Layout:
        """Refuses to let two classes that happen to share a name share a stored type."""
        if mapper.named_by_default:
            module = mapper.cls.__module__
            if (first := self._modules.setdefault(mapper.type_name, module)) != module:
                raise InvalidRequestError(
                    f"{first}.{mapper.name} and {module}.{mapper.name} would both be stored as "
                    f"{mapper.type_name!r}. Nothing was stored. Give one of them a `type_name`."
                )
        return mapper.layout

    def close(self) -> None:
        self.background.drain(persist=False)
        self.store.close()

    def _after_fork(self) -> None:
        self.background = Background(self.store)
        self.client.after_fork(self.background.defer)


def _after_fork() -> None:
    for database in _databases:
        database._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
