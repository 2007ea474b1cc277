"""Three replicas: small writes, the cost of a row, and how long writes stop when a node does."""

import contextlib
import itertools
import re
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psycopg
from servers import POSTGRES_BIN, Cluster
from workloads import COLUMNS, TOPIC, Figures, expect, random_text, replay

CONNECTIONS_PER_NODE = 11
PARTITIONS = 6


def pgbench(cluster: Cluster, scratch: Path, seconds: int, *more: str) -> tuple[int, float]:
    """Runs one on each node. Returns the rows, and their rate."""
    script = scratch / "insert.sql"
    script.write_text("\\set id random(1, 1000000000)\nINSERT INTO events VALUES (:id, :payload);")
    flags = ["-n", "-M", "prepared", "-c", str(CONNECTIONS_PER_NODE), "-T", str(seconds), "-f", str(script), *more]
    command = [str(POSTGRES_BIN / "pgbench"), *flags, "-D", f"payload={random_text().decode()}"]
    runs = [subprocess.Popen([*command, url], stdout=subprocess.PIPE, text=True, cwd=scratch) for url in cluster.urls]
    reports = "".join(run.communicate()[0] for run in runs)
    expect("pgbench's exit codes", [run.returncode for run in runs], [0, 0, 0])
    rows = sum(map(int, re.findall(r"actually processed: (\d+)", reports)))
    return rows, sum(map(float, re.findall(r"tps = ([\d.]+)", reports)))


def latency(cluster: Cluster, scratch: Path, seconds: int) -> Figures:
    """At the set rate, a write's time counts from when it was due, so a stall is charged to all that it delays."""
    server = cluster.server()
    server.recreate("events", COLUMNS, TOPIC)
    cluster.wait_until_whole()
    at_peak, peak = pgbench(cluster, scratch, seconds)
    server.settle()
    at_half, _ = pgbench(cluster, scratch, seconds, "--rate", str(peak / 2 / 3), "--log", "--log-prefix", "times")
    expect("rows inserted", server.sql("SELECT count(*) FROM events"), [(at_peak + at_half,)])
    times: list[float] = []
    for log in scratch.glob("times.*"):
        times += [int(line.split()[2]) / 1000 for line in log.read_text().splitlines()]
        log.unlink()
    server.settle()
    return {
        "three replicas: 1-row INSERT, 33 connections (commits/s)": peak,
        "at half of that: median (ms)": statistics.median(times),
        "at half of that: p99 (ms)": statistics.quantiles(times, n=100)[98],
    }


def longest_pause(cluster: Cluster, fault: Callable[[], None]) -> float:
    """One client writes to each partition in turn, and reconnects through the multi-host string. In milliseconds."""
    acknowledged: dict[int, float] = {}
    is_over = threading.Event()

    def write() -> None:
        numbers = itertools.count()
        while not is_over.is_set():
            with contextlib.suppress(psycopg.OperationalError), cluster.server().connect() as connection:
                while not is_over.is_set():
                    number = next(numbers)
                    connection.execute(
                        "INSERT INTO beats (_partition, n) VALUES (%s, %s)", [number % PARTITIONS, number]
                    )
                    acknowledged[number] = time.perf_counter()

    cluster.server().recreate("beats", "n int", f"partitions = {PARTITIONS}")
    cluster.wait_until_whole()
    writer = threading.Thread(target=write)
    writer.start()
    try:
        time.sleep(0.5)
        fault()
    finally:
        is_over.set()
        writer.join()
    stored = [number for (number,) in cluster.server().sql("SELECT n FROM beats")]
    expect("rows lost or doubled", (acknowledged.keys() - set(stored), len(stored) - len(set(stored))), (set(), 0))
    return max(later - earlier for earlier, later in itertools.pairwise(acknowledged.values())) * 1000


def failover(cluster: Cluster) -> Figures:
    """Every node leads some partitions, and one of them the controllers. Each figure is the worst of the three."""

    def each_in_turn(how: signal.Signals, seconds_away: float) -> None:
        for index in range(3):
            cluster.stop(index, how)
            time.sleep(seconds_away)
            cluster.start(index)
            cluster.wait_until_whole()

    return {
        "longest pause in writes, each node killed in turn (ms)": longest_pause(
            cluster, lambda: each_in_turn(signal.SIGKILL, 4)
        ),
        "longest pause in writes, in a rolling restart (ms)": longest_pause(
            cluster, lambda: each_in_turn(signal.SIGTERM, 0.5)
        ),
    }


def cost(cluster: Cluster, scratch: Path, seconds: int, file: Path, file_rows: int) -> Figures:
    """What the three nodes spend together on a row. A write's cost runs through its conversion to Parquet."""
    server, nodes, figures = cluster.server(), [cluster.node(index) for index in range(3)], Figures()

    def measure(name: str, work: Callable[[], int]) -> None:
        before = sum(node.cpu_seconds() for node in nodes)
        rows = work()
        figures[f"{name}: processor time a row (µs)"] = (
            (sum(node.cpu_seconds() for node in nodes) - before) / rows * 1e6
        )
        expect("rows stored", server.sql("SELECT count(*) FROM events"), [(rows,)])

    def copy() -> int:
        server.psql(f"\\copy events FROM '{file}' (FORMAT binary)", "CHECKPOINT")
        return file_rows

    def read() -> int:
        replay(server, file_rows)
        return file_rows

    def insert() -> int:
        rows, _ = pgbench(cluster, scratch, seconds)
        server.sql("CHECKPOINT")
        return rows

    def start_again() -> None:
        server.recreate("events", COLUMNS, TOPIC)
        cluster.wait_until_whole()
        server.settle()

    start_again()
    measure("three replicas, by binary COPY", copy)
    measure("replayed from the log", read)
    start_again()
    measure("three replicas, by 1-row INSERT", insert)
    return figures
