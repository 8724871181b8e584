"""Real Cassandra nodes on this machine, for development and tests."""

from cassorm.dev.cluster import LocalCluster
from cassorm.dev.errors import LaunchError, MissingTool
from cassorm.dev.node import Node

__all__ = ["LaunchError", "LocalCluster", "MissingTool", "Node"]
