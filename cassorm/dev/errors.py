"""The launcher's errors."""

from cassorm.exc import CassormError


class LaunchError(CassormError):
    """A local cluster or one of its nodes cannot start."""


class MissingTool(LaunchError):
    """Java or Maven is not installed, or Java has the wrong version."""


def tail(output: str) -> str:
    """The end of a program's output, indented for a message. Stack frames would crowd out the cause."""
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith(("\tat ", "\t..."))]
    return "\n".join(f"  {line[:2000]}" for line in lines[-15:])
