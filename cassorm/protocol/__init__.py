"""The commit protocol and its readers. It does no I/O: it yields requests, and is given its clocks."""
