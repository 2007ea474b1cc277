"""Millrace and PostgreSQL, each started on loopback with its data in a scratch directory."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def wait_for(what: str, ready: Callable[[], bool], seconds: int = 120) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited in vain for {what}")
        time.sleep(0.1)


@dataclass
class Server:
    name: str
    url: str
    pid: int
    console: str = ""

    @property
    def is_millrace(self) -> bool:
        return self.name != "Postgres"

    @property
    def port(self) -> int:
        return int(self.url.rsplit(":", 1)[1].split("/")[0])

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
        """The options are Millrace's alone."""
        self.sql(f"DROP TABLE IF EXISTS {table}")
        self.sql(f"CREATE TABLE {table} ({columns})" + (f" WITH ({options})" if self.is_millrace else ""))

    def settle(self) -> None:
        """Finishes the work that writes left behind, so that it is not charged to the next run."""
        self.sql("CHECKPOINT")
        os.sync()

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def memory_mib(self, measure: str = "VmRSS") -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{measure}:")[1].split()[0]) / 1024

    def peak_memory_mib(self) -> float:
        return self.memory_mib("VmHWM")


@contextmanager
def millrace_process(
    program: Path, data: Path, name: str = "Millrace", end: signal.Signals = signal.SIGTERM, flags: Sequence[str] = ()
) -> Iterator[Server]:
    ports = [flag for port in ("--listen", "--http", "--peer-listen") for flag in (port, "127.0.0.1:0")]
    command = [str(program), "serve", "--data", str(data), "--log-level", "warn", *ports, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            ready, psql = process.stdout.readline(), process.stdout.readline()
            yield Server(name, psql.split()[1], process.pid, ready.split()[-1])
        finally:
            process.send_signal(end)


@contextmanager
def millrace(program: Path, data: Path, name: str = "Millrace", flags: Sequence[str] = ()) -> Iterator[Server]:
    with millrace_process(program, data, name, flags=flags) as server:
        yield server
    shutil.rmtree(data)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Cluster:
    """Three controllers that share a history store."""

    def __init__(self, program: Path, root: Path) -> None:
        addresses = [f"127.0.0.1:{port}" for port in free_ports(6)]
        self.listen, peers = addresses[:3], addresses[3:]
        self.urls = [f"postgres://millrace@{address}/millrace" for address in self.listen]
        controllers = ",".join(f"{index + 1}={peer}" for index, peer in enumerate(peers))
        shared = ["--controllers", controllers, "--history", f"file://{root}/history", "--http", "127.0.0.1:0"]
        self.commands = [
            [str(program), "--node-id", str(index + 1), "--data", f"{root}/{index + 1}", "--log-level", "warn", *shared]
            + ["--listen", self.listen[index], "--peer-listen", peers[index]]
            for index in range(3)
        ]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, *indexes: int) -> None:
        self.processes |= {index: subprocess.Popen(self.commands[index], stdout=subprocess.PIPE) for index in indexes}
        for index in indexes:
            output = self.processes[index].stdout
            if not output or not output.readline():
                raise SystemExit(f"node {index + 1} did not start")

    def stop(self, index: int, how: signal.Signals) -> None:
        with self.processes.pop(index) as process:
            process.send_signal(how)

    def server(self) -> Server:
        return Server("Millrace", f"postgres://millrace@{','.join(self.listen)}/millrace", 0)

    def node(self, index: int) -> Server:
        return Server("Millrace", self.urls[index], self.processes[index].pid)

    def wait_until_whole(self) -> None:
        """Every replica is in sync, and every partition is with its preferred leader."""
        whole = "SELECT bool_and(cardinality(in_sync) = 3 AND leader = replicas[1]) FROM sys.partitions"
        wait_for("the replicas to get in sync", lambda: self.server().sql(whole) == [(True,)], seconds=60)


@contextmanager
def cluster(program: Path, root: Path) -> Iterator[Cluster]:
    nodes = Cluster(program, root)
    try:
        nodes.start(0, 1, 2)
        yield nodes
    finally:
        for index in list(nodes.processes):
            nodes.stop(index, signal.SIGKILL)
    shutil.rmtree(root)


@contextmanager
def postgres(data: Path, locale: str = "C") -> Iterator[Server]:
    user = "postgres" if os.geteuid() == 0 else None

    def run(program: str, *arguments: str) -> None:
        command = [str(POSTGRES_BIN / program), "-D", str(data), *arguments]
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    data.mkdir()
    if user:
        shutil.chown(data, user)
    (port,) = free_ports(1)
    run("initdb", "-U", "bench", "-A", "trust", "-E", "UTF8", f"--locale={locale}")
    options = " ".join(f"-c {name}={value}" for name, value in POSTGRES_SETTINGS.items())
    run("pg_ctl", "-o", f"-p {port} {options}", "-l", str(data / "log"), "-w", "start")
    try:
        pid = int((data / "postmaster.pid").read_text().split()[0])
        yield Server("Postgres", f"postgres://bench@127.0.0.1:{port}/postgres", pid)
    finally:
        run("pg_ctl", "-m", "immediate", "-w", "stop")
        shutil.rmtree(data)
