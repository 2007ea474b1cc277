"""Installs other programs when a test first needs them, and runs them."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"
# Outside the sources, and kept from one run to the next.
INSTALLED = Path(os.environ["CLIENTS_DIR"])


def run(*command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """The output of a program that must succeed. `env` adds to the environment."""
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def debian(*packages: str) -> None:
    status = subprocess.run(["dpkg-query", "-Wf", "${db:Status-Status} ", *packages], capture_output=True, text=True)
    if status.stdout.split() != ["installed"] * len(packages):
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        run(*sudo, "apt-get", "update", "-q")
        run(*sudo, "apt-get", "install", "-qy", "--no-install-recommends", *packages)


def venv(name: str, *requirements: str) -> Path:
    """The bin directory of an environment for a tool whose packages would clash with the drivers'."""
    programs = INSTALLED / name / "bin"
    if not (programs / "pip").exists():
        run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "python", "-m", "pip", "install", "-q", "--disable-pip-version-check", *requirements)
    return programs
