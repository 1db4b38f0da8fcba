import shlex
import tomllib
from pathlib import Path

import pytest

from tunecli.extras import REQUIREMENTS, install_command

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))


@pytest.mark.parametrize("extra", REQUIREMENTS)
def test_the_command_installs_what_the_extra_does(extra):
    declared = PROJECT["project"]["optional-dependencies"][extra]
    without_markers = [requirement.partition(";")[0] for requirement in declared]
    assert shlex.split(install_command(extra)) == ["pip", "install", *without_markers]
