"""The packages of each optional extra, for the messages that tell how to install them."""

import shlex

# As in pyproject.toml.
REQUIREMENTS = {
    "cluster": ("distributed>=2025.5",),
    "cuda": ("cuda-bindings>=12.9.3,!=13.0.0,!=13.0.1", "nvidia-nvjitlink>=13"),
    "onnx": ("onnx>=1.24",),
}


def install_command(extra: str, upgrade: bool = False) -> str:
    """It names the packages and not `tunecli[extra]`, which pip may look for in an index.
    tunecli is in none, so a package of that name there would be someone else's."""
    return shlex.join(["pip", "install", *(["--upgrade"] if upgrade else []), *REQUIREMENTS[extra]])
