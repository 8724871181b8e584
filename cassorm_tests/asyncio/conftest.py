import asyncio
import gc
import inspect

import pytest

from cassorm.asyncio import AsyncEngine, async_sessionmaker


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run an `async def` test on a new loop, and fail it if the loop reports any error."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    errors = []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        await test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
        gc.collect(1)

    asyncio.run(main())
    assert errors == []
    return True


@pytest.fixture
def async_engine(engine):
    return AsyncEngine(engine)


@pytest.fixture
def sessions(async_engine):
    return async_sessionmaker(async_engine)
