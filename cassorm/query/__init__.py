"""SQLAlchemy statements, planned and run over rows. Nothing here does I/O or makes an entity."""

from cassorm.query.pages import Page
from cassorm.query.planner import Plan

__all__ = ["Page", "Plan"]
