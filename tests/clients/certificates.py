"""Certificates from OpenSSL, and a node that asks for TLS and a password."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from programs import debian, run
from servers import Server, millrace_process

PASSWORD = "correct-horse"


def make(directory: Path, name: str, options: str) -> None:
    if not shutil.which("openssl"):
        debian("openssl")
    command = f"openssl req -x509 -noenc -subj /O=Tests/CN={name} -keyout {name}.key -out {name}.pem {options}"
    run(*command.split(), cwd=directory)


def issue(directory: Path, name: str, options: str = "") -> None:
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
    make(directory, name, f"{key} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE {options}")


@contextmanager
def secure_node(directory: Path, signature: str = "") -> Iterator[Server]:
    """Its certificate is for 127.0.0.1 alone, and ca.pem in the directory has signed it."""
    make(directory, "ca", "-newkey rsa:2048")
    issue(directory, "server", f"-addext subjectAltName=IP:127.0.0.1 {signature}")
    files = {"cert": "server.pem", "key": "server.key", "ca": "ca.pem"}
    flags = [f"--password={PASSWORD}", "--require-tls", *(f"--tls-{k}={directory / v}" for k, v in files.items())]
    program = Path(os.environ["CLIENTS_SERVER"])
    with millrace_process(program, directory / "node", end=signal.SIGKILL, flags=flags) as server:
        yield server
