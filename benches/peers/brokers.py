"""Millrace, Kafka, NATS and Redis as logs of one node or three, on loopback, with data in a scratch directory."""

import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import servers
from servers import wait_for

JAVA = ["java", "-Xms1g", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]


@dataclass(frozen=True)
class Durability:
    replicas: int
    fsync: bool

    def __str__(self) -> str:
        return f"{self.replicas} replica{'s' * (self.replicas > 1)}, fsync {'on' if self.fsync else 'off'}"


@dataclass
class Brokers:
    name: str
    ports: list[int]
    pids: list[int]
    # Does the work that the system has put off beyond its acknowledgements.
    finish: Callable[[], object] = lambda: None

    def cpu_seconds(self) -> float:
        return sum(map(servers.cpu_seconds, self.pids))


@contextmanager
def running(name: str, root: Path, ports: list[int], commands: list[list[str]]) -> Iterator[Brokers]:
    """Their output goes to `root/log`, which is shown if the work fails."""

    def listening() -> bool:
        with ExitStack() as stack:
            return all(stack.enter_context(socket.socket()).connect_ex(("127.0.0.1", port)) == 0 for port in ports)

    with (root / "log").open("w") as log, ExitStack() as stack:
        pids = []
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command, cwd=root, stdout=log, stderr=log))
            stack.callback(process.kill)
            pids.append(process.pid)
        try:
            wait_for(name, listening)
            yield Brokers(name, ports, pids)
        except BaseException:
            print((root / "log").read_text()[-4000:])
            raise
    shutil.rmtree(root)
    os.sync()


@contextmanager
def millrace(program: Path, root: Path, durability: Durability) -> Iterator[Brokers]:
    with ExitStack() as stack:
        if durability.replicas == 1:
            nodes = [stack.enter_context(servers.millrace(program, root))]
        else:
            cluster = stack.enter_context(servers.cluster(program, root))
            nodes = [cluster.node(index) for index in range(3)]
        ports, pids = [node.port for node in nodes], [node.pid for node in nodes]
        yield Brokers("Millrace", ports, pids, lambda: nodes[0].sql("CHECKPOINT"))


@contextmanager
def kafka(root: Path, durability: Durability) -> Iterator[Brokers]:
    """Each node is a broker and a KRaft controller. Whether it syncs is the topic's setting."""
    root.mkdir()
    count = durability.replicas
    ports = servers.free_ports(2 * count)
    voters = ",".join(f"{node}@127.0.0.1:{ports[count + node]}" for node in range(count))
    for node in range(count):
        (root / f"{node}.properties").write_text(f"""
            process.roles=broker,controller
            node.id={node}
            log.dirs={root}/{node}
            controller.quorum.voters={voters}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://127.0.0.1:{ports[node]},CONTROLLER://127.0.0.1:{ports[count + node]}
            socket.send.buffer.bytes=-1
            socket.receive.buffer.bytes=-1
            replica.socket.receive.buffer.bytes=-1
            replica.fetch.max.bytes={4 << 20}
            num.replica.fetchers=2
            message.max.bytes={8 << 20}
            auto.create.topics.enable=false
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor={count}
            group.initial.rebalance.delay.ms=0
            log.segment.delete.delay.ms=0
        """)
        storage = ["kafka.tools.StorageTool", "format", "-t", "bWlsbHJhY2UtYmVuY2gtMQ", "-c", f"{node}.properties"]
        subprocess.run([*JAVA, *storage], cwd=root, check=True, stdout=subprocess.DEVNULL)
    # The collector's settings are those of Kafka's own start script.
    collector = ["-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"]
    commands = [[*JAVA, *collector, "kafka.Kafka", f"{node}.properties"] for node in range(count)]
    with running("Kafka", root, ports[:count], commands) as brokers:
        yield brokers


@contextmanager
def nats(root: Path, durability: Durability) -> Iterator[Brokers]:
    root.mkdir()
    count = durability.replicas
    ports = servers.free_ports(2 * count)
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports[count:])
    for node in range(count):
        cluster = f"cluster {{ name: bench, listen: 127.0.0.1:{ports[count + node]}, routes: [{routes}] }}"
        (root / f"{node}.conf").write_text(f"""
            server_name: node{node}
            listen: 127.0.0.1:{ports[node]}
            jetstream {{ store_dir: "{root}/{node}", sync_interval: {"always" if durability.fsync else "2m"} }}
            {cluster if count > 1 else ""}
        """)
    with running("NATS", root, ports[:count], [["nats-server", "-c", f"{n}.conf"] for n in range(count)]) as brokers:
        if count > 1:
            wait_for("NATS to elect a leader", lambda: "new metadata leader" in (root / "log").read_text())
        yield brokers


def redis_says(port: int, *command: str) -> str:
    run = ["redis-cli", "-h", "127.0.0.1", "-p", str(port), *command]
    return subprocess.run(run, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def redis(root: Path, durability: Durability) -> Iterator[Brokers]:
    """The first node is the primary. Each keeps an append-only file, which it never rewrites."""
    root.mkdir()
    ports, commands = servers.free_ports(durability.replicas), []
    for port in ports:
        (root / str(port)).mkdir()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(port), "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always" if durability.fsync else "no"]
        command += ["--auto-aof-rewrite-percentage", "0", "--repl-diskless-sync-delay", "0"]
        command += ["--client-output-buffer-limit", "replica 0 0 0"]
        commands.append(command + (["--replicaof", "127.0.0.1", str(ports[0])] if port != ports[0] else []))
    with running("Redis", root, ports, commands) as brokers:
        wait_for("Redis's replicas", lambda: redis_says(ports[0], "INFO").count("state=online") == len(ports) - 1)
        yield brokers
