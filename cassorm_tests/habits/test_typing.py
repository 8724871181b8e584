import subprocess
import sys
from pathlib import Path

import pytest

USAGE = Path(__file__).with_name("typed_usage.py")
# As for an installed package, what the checkers think of cassorm's own source is not reported.
CHECKERS = {"mypy": ["--strict", "--follow-imports=silent"], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", CHECKERS)
def test_results_have_the_models_type_and_misspellings_are_errors(checker):
    pytest.importorskip(checker)
    command = [sys.executable, "-m", checker, *CHECKERS[checker], USAGE]
    done = subprocess.run(command, capture_output=True, text=True, cwd=USAGE.parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
