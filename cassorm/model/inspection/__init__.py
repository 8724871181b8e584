"""What SQLAlchemy's `inspect()` tells of entities and their classes."""
