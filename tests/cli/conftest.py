import shutil

import pytest

from commands import cli_json
from support import MATMUL


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return folder, cli_json("tune", MATMUL, "--args", "48,k=32,n=40", "--trials", 10, cwd=folder)


@pytest.fixture
def tuned(first_run, tmp_path):
    """A folder with a records.json of ten trials."""
    shutil.copy(first_run[0] / "records.json", tmp_path)
    return tmp_path
