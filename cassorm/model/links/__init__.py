"""Relationships and backrefs in memory."""
