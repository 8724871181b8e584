"""Stands for each program that the manual's shell blocks name: `python docs_shell.py PROGRAM ARGUMENTS...`.

It runs the program, unless that installs, serves or takes minutes. Then it checks the arguments.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ("cassorm", "mkdocs", "pip", "pytest", "python", "python3")


def run(module, arguments):
    os.execv(sys.executable, [sys.executable, "-m", module, *arguments])


def check(module, arguments):
    """These parsers refuse an unknown option or command before they heed a `--help` that follows it."""
    command = [sys.executable, "-m", module, *arguments, "--help"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=ROOT)


def check_extras(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in re.findall(r"\[(.*?)\]", " ".join(arguments)):
        assert set(extras.split(",")) <= set(project["optional-dependencies"]), f"No such extra: {extras}"


def main(program, *arguments):
    if program.startswith("python"):
        if arguments[0] != "-m":
            os.execv(sys.executable, [sys.executable, *arguments])
        program, arguments = arguments[1], arguments[2:]

    if program == "cassorm" and arguments[0] == "dev":
        from cassorm.cli.dev import dev

        dev.make_context("dev", list(arguments[1:]))
    elif program == "cassorm" or (program == "pytest" and any(Path().glob("test_*.py"))):
        run(program, arguments)
    elif program == "pytest":  # cassorm's own suite: its options are tried on an empty directory
        ended = subprocess.run([sys.executable, "-m", "pytest", "--collect-only", *arguments], check=False)
        assert ended.returncode == 5, "pytest should have accepted the options, and found no tests"
    elif program == "venv":
        assert arguments == (".venv",)
    else:
        check_extras(arguments)
        check(program, arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
