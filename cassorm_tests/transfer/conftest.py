import json

import pytest
from click.testing import CliRunner

import cassorm
from cassorm.cli import main


class Store:
    """A store, as the command line reaches it."""

    def __init__(self, url, directory, models="cassorm_tests.transfer.models"):
        self.url, self.directory, self.models = url, directory, models

    def run(self, *arguments, input=None):
        arguments = [*map(str, arguments), "--url", self.url, "--models", self.models]
        return CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)

    def _import(self, content, options, name):
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.run("import", path, *options)

    def load(self, content, *options, name="data"):
        result = self._import(content, options, name)
        assert result.exit_code == 0, result.output
        return result.stdout

    def refusal(self, content, *options, name="data"):
        before = self.export()
        result = self._import(content, options, name)
        assert result.exit_code != 0, result.output
        assert self.export() == before
        return result.stderr

    def export(self, *options):
        result = self.run("export", *options)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes

    def records(self, *options):
        return [json.loads(line) for line in self.export(*options).splitlines()]


@pytest.fixture
def store(engine, url, tmp_path):
    return Store(url, tmp_path)


@pytest.fixture
def local(tmp_path):
    """An embedded store, for what does not depend on the store, and as a second one."""
    local = Store(f"cassandra+embedded:///{tmp_path / 'local.db'}", tmp_path)
    local.engine = cassorm.create_engine(local.url)
    cassorm.create_all(local.engine, [])
    yield local
    local.engine.dispose()
