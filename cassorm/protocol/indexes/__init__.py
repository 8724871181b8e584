"""Index entries: how they are written, and how a range of them is read."""
