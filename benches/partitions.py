"""Many idle partitions on three nodes, each with a replica of every one: their cost, a restart and a failover."""

import os
import signal
import time
from dataclasses import dataclass

from servers import Cluster, Server, wait_for
from workloads import Figures, expect


@dataclass
class Shape:
    name: str
    topics: int
    partitions: int


SHAPES = [Shape("16,384 partitions", 1, 16_384), Shape("2,000 topics", 2000, 1)]


def write_everywhere(server: Server, shape: Shape) -> None:
    """One row to each partition."""
    with server.connect() as connection:
        for topic in range(shape.topics):
            rows = f"SELECT g, g FROM generate_series(0, {shape.partitions - 1}) g"
            connection.execute(f"INSERT INTO t{topic} (_partition, n) {rows}".encode())


def count(server: Server, shape: Shape) -> int:
    with server.connect() as connection:
        counts = (connection.execute(f"SELECT count(*) FROM t{topic}".encode()) for topic in range(shape.topics))
        return sum(rows for cursor in counts for (rows,) in cursor)


def idle(nodes: list[Server], seconds: int) -> Figures:
    """Each figure is the greatest of the nodes'."""
    time.sleep(seconds / 2)
    before = [node.cpu_seconds() for node in nodes]
    time.sleep(seconds)
    used = max(node.cpu_seconds() - start for node, start in zip(nodes, before, strict=True))
    return {
        "idle (% of a core)": 100 * used / seconds,
        "memory (MiB)": max(node.memory_mib() for node in nodes),
        "threads": max(len(os.listdir(f"/proc/{node.pid}/task")) for node in nodes),
        "open files": max(len(os.listdir(f"/proc/{node.pid}/fd")) for node in nodes),
    }


def until_all_is_led(cluster: Cluster, gone: int) -> None:
    """The view has an end for a partition only once its leader serves reads."""
    unserved = f"SELECT count(*) FROM sys.partitions WHERE end_offset IS NULL OR leader = {gone + 1}"
    wait_for("every partition to find a leader", lambda: cluster.node((gone + 1) % 3).sql(unserved) == [(0,)])


def run(cluster: Cluster, shape: Shape, seconds: int) -> Figures:
    """Each node is killed in turn, just after a write to every partition. The times are the worst of the three."""
    start = time.perf_counter()
    with cluster.server().connect() as connection:
        for topic in range(shape.topics):
            connection.execute(f"CREATE TOPIC t{topic} (n int) WITH (partitions = {shape.partitions})".encode())
    figures = {"created (s)": time.perf_counter() - start}
    write_everywhere(cluster.server(), shape)
    cluster.wait_until_whole()
    figures |= idle([cluster.node(index) for index in range(3)], seconds)
    failovers, restarts, returns = [], [], []
    for index in range(3):
        write_everywhere(cluster.server(), shape)
        start = time.perf_counter()
        cluster.stop(index, signal.SIGKILL)
        until_all_is_led(cluster, index)
        failovers.append(time.perf_counter() - start)
        start = time.perf_counter()
        cluster.start(index)
        cluster.node(index).sql("SELECT count(*) FROM t0")
        restarts.append(time.perf_counter() - start)
        cluster.wait_until_whole()
        returns.append(time.perf_counter() - start)
    expect("rows", count(cluster.server(), shape), 4 * shape.topics * shape.partitions)
    figures |= {
        "kill -9 until every partition is served (s)": max(failovers),
        "restart until it has answered a query (s)": max(restarts),
        "restart until it is in sync and leads its share (s)": max(returns),
    }
    return {f"{shape.name}: {name}": value for name, value in figures.items()}
