"""The unit of work, free of I/O, and the blocking session that drives it."""
