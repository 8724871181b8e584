import pytest

from cassorm.testing import Stores


@pytest.fixture(scope="session", params=["embedded", "cassandra"])
def stores(request):
    where = "embedded" if request.param == "embedded" else request.getfixturevalue("cassandra_url")
    with Stores(where) as stores:
        yield stores


@pytest.fixture
def examples(request, stores):
    """An example costs far more on a server."""
    return 30 if request.node.callspec.params["stores"] == "embedded" else 4
