"""The names that `cassorm` exports."""

from sqlalchemy import inspect
from sqlalchemy.orm import scoped_session

from cassorm import exc
from cassorm.engine.dialect import create_engine
from cassorm.engine.schema import create_all, drop_all
from cassorm.maintenance.commands import check, migrate, repair
from cassorm.model.declaring.fields import Mapped, backref, field, relationship
from cassorm.model.entity import Entity, ref
from cassorm.model.inspection.entities import EntityState
from cassorm.model.plain import asdict, evolve
from cassorm.model.ttl import set_ttl
from cassorm.model.upgrades import steps as upgrade
from cassorm.query import Page
from cassorm.session.bulk import bulk_load
from cassorm.session.session import Session, sessionmaker
from cassorm.session.uniqueness import UniquenessConstraint

__all__ = [
    "Entity",
    "EntityState",
    "Mapped",
    "Page",
    "Session",
    "UniquenessConstraint",
    "asdict",
    "backref",
    "bulk_load",
    "check",
    "create_all",
    "create_engine",
    "drop_all",
    "evolve",
    "exc",
    "field",
    "inspect",
    "migrate",
    "ref",
    "relationship",
    "repair",
    "scoped_session",
    "sessionmaker",
    "set_ttl",
    "upgrade",
]
