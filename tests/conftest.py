import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from unbunch.cli.main import main

# The test networks are tiny, and PyTorch's threads busy-wait when a broker or a browser uses the other cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data():
    """The directory of real pings, which cannot be redistributed with the project."""
    directory = Path(os.environ.get("UNBUNCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("no real data: set UNBUNCH_DATA to its directory")
    return directory


@pytest.fixture
def unbunch(capsys, monkeypatch):
    """A function that runs the command in this process, and returns its exit `code`, `out` and `err`."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["unbunch", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        code = exit_info.value.code
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        return SimpleNamespace(code=code, out=out, err=err)

    return run_command
