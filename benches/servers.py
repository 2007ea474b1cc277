"""Millrace and PostgreSQL, each started on loopback with its data in a scratch directory."""

import glob
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

POSTGRES_BIN = Path(max(glob.glob("/usr/lib/postgresql/*/bin"), key=lambda path: float(Path(path).parent.name)))

# fsync and synchronous_commit stay on. Every table fits in shared_buffers, and no checkpoint falls inside a run.
POSTGRES_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "4GB",
    "wal_buffers": "64MB",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "min_wal_size": "4GB",
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1h",
    "work_mem": "256MB",
    "max_parallel_workers_per_gather": str(os.cpu_count()),
    "autovacuum": "off",
    "jit": "off",
    "timezone": "UTC",
}


@dataclass
class Server:
    name: str
    url: str
    pid: int

    @property
    def is_millrace(self) -> bool:
        return self.name == "Millrace"

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(self.url, autocommit=True)

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def psql(self, *commands: str) -> str:
        flags = [flag for command in commands for flag in ("-c", command)]
        run = [str(POSTGRES_BIN / "psql"), "-X", "-v", "ON_ERROR_STOP=1", self.url, *flags]
        return subprocess.run(run, check=True, stdout=subprocess.PIPE, text=True).stdout

    def recreate(self, table: str, columns: str, options: str) -> None:
        """The options are Millrace's. Postgres gets a plain table with no index, which is its fastest."""
        self.sql(f"DROP TABLE IF EXISTS {table}")
        self.sql(f"CREATE TABLE {table} ({columns})" + (f" WITH ({options})" if self.is_millrace else ""))

    def settle(self) -> None:
        """Finishes the work that writes left behind, so that it is not charged to the next run."""
        self.sql("CHECKPOINT")
        os.sync()

    def peak_memory_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


@contextmanager
def millrace(program: Path, data: Path) -> Iterator[Server]:
    ports = [flag for name in ("--listen", "--http", "--peer-listen") for flag in (name, "127.0.0.1:0")]
    command = [str(program), "serve", "--data", str(data), "--log-level", "warn", *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = next(line.split()[1] for line in process.stdout if line.startswith("psql "))
            yield Server("Millrace", url, process.pid)
        finally:
            process.terminate()
    shutil.rmtree(data)


@contextmanager
def postgres(data: Path) -> Iterator[Server]:
    user = "postgres" if os.geteuid() == 0 else None

    def run(program: str, *arguments: str) -> None:
        command = [str(POSTGRES_BIN / program), "-D", str(data), *arguments]
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    data.mkdir()
    if user:
        shutil.chown(data, user)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    run("initdb", "-U", "bench", "-A", "trust", "-E", "UTF8", "--locale=C")
    options = " ".join(f"-c {name}={value}" for name, value in POSTGRES_SETTINGS.items())
    run("pg_ctl", "-o", f"-p {port} {options}", "-l", str(data / "log"), "-w", "start")
    try:
        pid = int((data / "postmaster.pid").read_text().split()[0])
        yield Server("Postgres", f"postgres://bench@127.0.0.1:{port}/postgres", pid)
    finally:
        run("pg_ctl", "-m", "immediate", "-w", "stop")
        shutil.rmtree(data)
