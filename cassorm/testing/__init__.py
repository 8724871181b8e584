"""Tools for testing programs that use cassorm."""
