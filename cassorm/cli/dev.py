"""`cassorm dev`: a real Cassandra on this machine, until it is interrupted."""

import logging
import os
import signal
import time
from pathlib import Path
from typing import Any

import click


@click.command(context_settings={"show_default": True})
@click.option("--nodes", default=1, help="How many nodes, on 127.0.0.1, 127.0.0.2 and so on.")
@click.option("--port", default=9042, help="The port for clients; 0 picks a free one.")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the data here, durably. Without it, the data is removed at the end.",
)
@click.option("--paxos", type=click.Choice(["v1", "v2"]), default="v1", help="The server's Paxos variant.")
@click.option("--passwords", is_flag=True, help="Demand a login; the URL has the superuser's.")
@click.option("--tls", is_flag=True, help="Demand TLS; the URL names the certificate.")
@click.option("--heap", metavar="SIZE", default="1g", help="Each node's Java heap.")
@click.option("--cassandra", "version", metavar="VERSION", default="5.0.9", help="A 5.0 or 4.1 release.")
def dev(port: int, data: Path | None, **options: Any) -> None:
    """Run a real Cassandra on this machine.

    Prints its URL, and stops on Ctrl-C. Needs Java 17, and Maven the first time.
    """
    if os.name != "posix":
        raise click.ClickException("Cassandra does not run on Windows. Use WSL, or the embedded store.")
    from cassorm.dev import LocalCluster

    cluster = LocalCluster(port=port or None, directory=data, durable=data is not None, **options)
    progress = logging.getLogger("cassorm.dev")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without it
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with cluster:
            click.echo(cluster.url)
            click.echo("Ready. Press Ctrl-C to stop.", err=True)
            # Losing one node of several is an experiment that a user may want to make.
            while any(node.running for node in cluster.nodes):
                time.sleep(0.2)
            cluster.nodes[0].check()
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)
