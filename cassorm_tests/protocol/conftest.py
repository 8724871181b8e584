import uuid

import pytest

from cassorm.engine.url import parse_options, parse_url
from cassorm.store.cassandra import CassandraStore
from cassorm.store.embedded import EmbeddedStore
from cassorm.store.options import Options
from cassorm.store.requests import CreateSchema
from cassorm_tests.store.asking import ask


@pytest.fixture(scope="module", params=["embedded", "cassandra"])
def store(request):
    keyspace = f"protocol_{uuid.uuid4().hex}"
    if request.param == "embedded":
        store = EmbeddedStore(Options())
    else:
        cql = request.getfixturevalue("cql")
        url = parse_url(request.getfixturevalue("cassandra_url")).set(database=keyspace)
        store = CassandraStore(parse_options(url, {"timeout": 60}))
    try:
        ask(store, CreateSchema())
        yield store
    finally:
        store.close()
        if request.param == "cassandra":
            cql.execute(f"DROP KEYSPACE IF EXISTS {keyspace}", timeout=60)
