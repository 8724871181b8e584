"""SQLAlchemy's promises, on Cassandra."""
