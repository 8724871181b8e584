"""Finding Java and fetching jars, with shell scripts standing in for the tools."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cassorm.dev import LaunchError, MissingTool, tools
from cassorm_tests.conftest import skip_without_tools

MKDIR, SLEEP = shutil.which("mkdir"), shutil.which("sleep")


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def java(home, version):
    lines = f"    java.home = {home}\n    java.specification.version = {version}"
    script(home / "bin" / "java", f"echo '{lines}' >&2")
    return home


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A home with no tools and an empty cache; its `bin` is the PATH."""
    home = tmp_path / "a home"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", str(home / "bin"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return home


def test_missing_java_says_what_to_install(machine):
    with pytest.raises(MissingTool, match=r"needs Java 17, but there is no java.*openjdk-17"):
        tools.find_java("5.0.9")


def test_a_wrong_java_is_named(machine):
    java(machine, "21")
    with pytest.raises(MissingTool, match=r"needs Java 17, but .*a home/bin/java is Java 21"):
        tools.find_java("5.0.9")


def test_java_home_comes_first_and_the_path_second(machine, monkeypatch):
    java(machine, "17")
    monkeypatch.setenv("JAVA_HOME", str(java(machine / "jdk", "17")))
    assert tools.find_java("5.0.9") == machine / "jdk"
    java(machine / "jdk", "11")
    assert tools.find_java("5.0.9") == machine
    assert tools.find_java("4.1.10") == machine / "jdk"


def test_maven_is_needed_only_until_the_jars_are_cached(machine):
    with pytest.raises(MissingTool, match="apt install maven"):
        tools.fetch_jars("5.0.9", machine)
    script(machine / "bin" / "mvn", f"{MKDIR} lib; : > lib/a.jar")
    jars = tools.fetch_jars("5.0.9", machine)
    (machine / "bin" / "mvn").unlink()
    assert tools.fetch_jars("5.0.9", machine) == jars
    assert jars.is_relative_to(machine) and os.listdir(jars) == ["a.jar"]


def test_a_failed_fetch_shows_why_and_caches_nothing(machine):
    script(machine / "bin" / "mvn", f"{MKDIR} lib; : > lib/a.jar; echo 'no route'; exit 1")
    with pytest.raises(LaunchError, match=r"(?s)could not fetch Cassandra 5\.0\.9.*no route"):
        tools.fetch_jars("5.0.9", machine)
    assert not list(machine.rglob("*.jar"))


def test_processes_that_fetch_at_once_run_maven_once_and_see_every_jar(machine):
    steps = f'echo run >> "$HOME/runs"; {MKDIR} lib; : > lib/a.jar; {SLEEP} 1; : > lib/b.jar'
    script(machine / "bin" / "mvn", steps)
    code = "import os, cassorm.dev.tools as t; print(sorted(os.listdir(t.fetch_jars('5.0.9', '.'))))"
    fetches = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(2)]
    assert [fetch.communicate()[0] for fetch in fetches] == [b"['a.jar', 'b.jar']\n"] * 2
    assert Path(machine, "runs").read_text() == "run\n"


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_server_tests_skip_without_java_but_not_in_ci(machine, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(BaseException, match="needs Java 17") as raised, skip_without_tools():
        tools.find_java("5.0.9")
    assert raised.type is outcome
