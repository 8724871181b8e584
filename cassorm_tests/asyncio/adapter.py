"""`AsyncSession` behind the blocking interface, so that one behaviour suite tests both."""

import asyncio
import functools
import inspect
import threading

from cassorm.asyncio import AsyncEngine, async_sessionmaker
from cassorm.asyncio.session import AsyncTransaction
from cassorm.exc import CommitUnknown


class Loops:
    """One loop for each thread that a test uses."""

    def __init__(self):
        self._local, self._all = threading.local(), []

    def wait(self, awaitable):
        if not hasattr(self._local, "loop"):
            self._local.loop = asyncio.new_event_loop()
            self._all.append(self._local.loop)
        try:
            return self._local.loop.run_until_complete(awaitable)
        except CommitUnknown as unknown:
            if inspect.iscoroutinefunction(resolve := unknown.resolver):
                unknown.resolver = lambda: self.wait(resolve())
            raise

    def close(self):
        for loop in self._all:
            loop.close()


class Blocking:
    """Waits for whatever a method of its target gives to await."""

    def __init__(self, target, wait):
        vars(self).update(target=target, wait=wait)

    def __getattr__(self, name):
        value = getattr(self.target, name)
        return functools.partial(self._call, value) if inspect.ismethod(value) else value

    def __setattr__(self, name, value):
        setattr(self.target, name, value)

    def _call(self, method, *args, **keywords):
        result = method(*args, **keywords)
        result = self.wait(result) if inspect.isawaitable(result) else result
        return Blocking(result, self.wait) if isinstance(result, AsyncTransaction) else result

    def __enter__(self):
        self.wait(self.target.__aenter__())
        return self

    def __exit__(self, *error):
        return self.wait(self.target.__aexit__(*error))


class BlockingSession(Blocking):
    def __init__(self, session, wait):
        super().__init__(session, wait)
        work = session._work
        load_now, reload_now = work.load_now, work.reload_now

        # Where application code would await `awaitable_attrs`, the suite just reads the attribute.
        def load(entity, name):
            if asyncio._get_running_loop():
                return load_now(entity, name)
            wait(getattr(entity.awaitable_attrs, name))

        def reload(entity, required):
            if asyncio._get_running_loop() or not required:
                return reload_now(entity, required)
            wait(entity.awaitable_attrs.id)

        work.load_now, work.reload_now = load, reload

    def __contains__(self, entity):
        return entity in self.target

    def __iter__(self):
        return iter(self.target)


class _Block(Blocking):
    def __enter__(self):
        return BlockingSession(self.wait(self.target.__aenter__()), self.wait)


class BlockingMaker:
    def __init__(self, engine, wait, **options):
        self._maker, self._wait = async_sessionmaker(AsyncEngine(engine), **options), wait

    def configure(self, **options):
        self._maker.configure(**options)

    def __call__(self, **options):
        if "bind" in options:
            options["bind"] = AsyncEngine(options["bind"])
        return BlockingSession(self._maker(**options), self._wait)

    def begin(self):
        return _Block(self._maker.begin(), self._wait)

    def run(self, function, **options):
        async def in_thread(session):
            return await asyncio.to_thread(function, BlockingSession(session, self._wait))

        return self._wait(self._maker.run(in_thread, **options))
