"""The peers' side of `workloads`: Redis's durable writes, the disk's own rate and DuckDB; and a node's start."""

import os
import re
import subprocess
import time
from pathlib import Path

import duckdb
import servers
import workloads
from brokers import Brokers, redis_says
from servers import Server
from workloads import Figures, expect


def redis_inserts(redis: Brokers, rows: int) -> Figures:
    (port,) = redis.ports
    redis_says(port, "FLUSHALL")
    flags = ["-h", "127.0.0.1", "-p", str(port), "-c", "32", "-n", str(rows), "-r", "1000000000", "--csv"]
    command = ["XADD", "events", "*", "id", "__rand_int__", "payload", workloads.random_text().decode()]
    report = subprocess.run(["redis-benchmark", *flags, *command], check=True, stdout=subprocess.PIPE, text=True)
    expect("rows in Redis", int(redis_says(port, "XLEN", "events")), rows)
    return {"1-row INSERT, 32 connections (commits/s)": float(re.findall(r'","([\d.]+)"', report.stdout)[0])}


def disk(scratch: Path, megabytes: int) -> Figures:
    """One thread writes a file and syncs it."""
    block, start = os.urandom(1_000_000), time.perf_counter()
    with (scratch / "disk").open("wb", buffering=0) as file:
        for _ in range(megabytes):
            file.write(block)
        os.fdatasync(file.fileno())
    rate = megabytes / (time.perf_counter() - start)
    (scratch / "disk").unlink()
    return {"binary COPY in (MB/s)": rate}


def duckdb_over(ours: Server) -> duckdb.DuckDBPyConnection:
    """A view of the files that hold all of Millrace's flights, which must give the same answers."""
    ours.settle()
    files = ours.sql("SELECT location FROM sys.segments WHERE topic = 'flights' AND format = 'parquet'")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET parquet_metadata_cache = true")
    connection.read_parquet([location.removeprefix("file://") for (location,) in files]).create_view("flights")
    for name, query in workloads.QUERIES.items():
        expect(name, connection.execute(query).fetchall(), ours.sql(query))
    return connection


def duckdb_aggregates(connection: duckdb.DuckDBPyConnection) -> Figures:
    return workloads.time_queries(lambda query: connection.execute(query).fetchall())


def footprint(program: Path, data: Path) -> Figures:
    """Of a new node with one topic."""
    start = time.perf_counter()
    with servers.millrace(program, data) as ours:
        expect("the first answer", ours.sql("SELECT count(*) FROM sys.topics"), [(0,)])
        started = time.perf_counter() - start
        ours.recreate("events", workloads.COLUMNS, workloads.TOPIC)
        time.sleep(2)
        return {"start to first query (ms)": started * 1000, "idle memory (MiB)": ours.memory_mib()}
