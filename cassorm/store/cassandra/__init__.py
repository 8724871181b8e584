"""The store on Apache Cassandra.

cassandra-driver finds the nodes and keeps the connections. The store's own requests are few and fixed,
so `reads` and `writes` turn them straight into protocol frames, which `pipeline` sends on those connections.
"""

from cassorm.store.cassandra.store import CassandraStore

__all__ = ["CassandraStore"]
