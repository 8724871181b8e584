"""Client processes that start quickly: each is forked from a server that has the imports done."""

import multiprocessing

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["cassorm", "cassorm.store.cassandra.store", "cassorm.store.embedded"])
