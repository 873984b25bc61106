"""Installs the pinned libraries, in two environments."""

import shutil
import subprocess
import sys
from pathlib import Path

from jobs import Environment

# PyPI's PyTorch for Linux does not import without gigabytes of CUDA libraries, so this one comes from conda-forge.
# torch_xla needs the version that it was built for.
CONDA_PACKAGES = ["python=3.12", "pip", "pytorch=2.9.1=cpu_generic*"]


def interpreter(folder: Path, environment: Environment) -> Path:
    """The Python of an environment under `folder`, which is first installed if its pins have changed."""
    prefix = folder / environment
    python = prefix / "bin/python"
    requirements = Path(__file__).with_name(f"requirements-{environment}.txt")
    pins = requirements.read_text()
    if environment == "torch":
        pins += " ".join(CONDA_PACKAGES)
    installed = prefix / "installed.txt"
    if installed.exists() and installed.read_text() == pins:
        return python

    print(f"Installing {requirements.name} in {prefix}", file=sys.stderr)
    if environment == "torch":
        if not shutil.which("micromamba"):
            raise FileNotFoundError("the PyTorch jobs need micromamba on the path")
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix", str(prefix)]
        subprocess.run(create + CONDA_PACKAGES, check=True, stdout=sys.stderr)
    else:
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    install = "-m pip install --quiet --disable-pip-version-check --no-compile --no-deps --requirement".split()
    subprocess.run([python, *install, requirements], check=True, stdout=sys.stderr)
    installed.write_text(pins)
    return python
