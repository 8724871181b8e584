"""Check and choose the ports that nodes listen on."""

from __future__ import annotations

import errno
import secrets
import socket
from collections.abc import Sequence

from cassorm.dev.errors import LaunchError

# Below the range that systems lend to outgoing connections, one of which could take the port of a node
# that is still starting, or is down for a fault test.
_CANDIDATES = range(20_000, 32_768)


def is_free(hosts: Sequence[str], port: int) -> bool:
    for host in hosts:
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            remedy = (
                f"Add the address to the loopback interface (macOS: sudo ifconfig lo0 alias {host})."
                if error.errno == errno.EADDRNOTAVAIL
                else "Choose another port."
            )
            raise LaunchError(f"A node cannot listen on {host}:{port}: {error.strerror}. {remedy}") from error
    return True


def free_port(hosts: Sequence[str], besides: int | None = None) -> int:
    while True:
        port = secrets.choice(_CANDIDATES)  # not `random`, which tests seed alike in every process
        if port != besides and is_free(hosts, port):
            return port
