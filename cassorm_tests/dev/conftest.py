import tempfile

import pytest

from cassorm.dev import tools
from cassorm_tests.conftest import skip_without_tools


@pytest.fixture(scope="session")
def can_launch():
    with skip_without_tools():
        tools.fetch_jars("5.0.9", tools.find_java("5.0.9"))


@pytest.fixture
def temporary(can_launch, tmp_path, monkeypatch):
    """Where this process and its children put their temporary directories."""
    path = tmp_path / "temporary files"
    path.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    monkeypatch.setenv("TMPDIR", str(path))
    return path
