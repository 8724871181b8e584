"""Engines: their URLs and options, the SQLAlchemy dialects, and the loops that run requests."""
