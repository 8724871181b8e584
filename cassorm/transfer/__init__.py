"""Entities to JSON Lines, and from JSON Lines or CSV."""
