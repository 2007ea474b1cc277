"""Runs the same work on Millrace and PostgreSQL in turn, and prints a table. `docs/performance.md` has the method."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cluster
import groups
import limits
import partitions
import scale
import servers
import soak
import tables
import transfers
import workloads
from results import Results
from servers import Server
from workloads import COPIES, FILE_ROWS, Figures

PARTS = ["insert", "commit", "bulk", "aggregate", "table", "large-table", "memory", "seek", "scale", "cluster"]
PARTS += ["sink", "delivery", "members", "limits", "connections", "contention", "partitions", "cost", "connectors"]
BESIDE_POSTGRES = {"insert", "commit", "bulk", "table", "sink", "aggregate", "contention"}


def compare(ours: Server, theirs: Server, rounds: int, work: Callable[[Server], Figures]) -> None:
    """The two take turns at going first."""
    results = Results()
    for turn in range(rounds):
        for server in (ours, theirs) if turn % 2 else (theirs, ours):
            results.add(server.name, work(server))
    print(results.table(), end="\n\n", flush=True)


def alone(*rounds: Figures) -> None:
    results = Results()
    for figures in rounds:
        results.add("Millrace", figures)
    print(results.table(), end="\n\n", flush=True)


def side_by_side(
    program: Path, baseline: Path | None, scratch: Path, parts: list[str], rounds: int, seconds: int
) -> None:
    file = scratch / "rows.bin"
    peer = servers.millrace(baseline, scratch / "peer", "Baseline") if baseline else servers.postgres(scratch / "peer")
    with servers.millrace(program, scratch / "millrace") as ours, peer as theirs:
        if "insert" in parts:
            compare(ours, theirs, rounds, lambda server: workloads.inserts(server, scratch, seconds, rows=1))
        if "commit" in parts:
            compare(ours, theirs, rounds, lambda server: workloads.inserts(server, scratch, seconds, rows=4))
        if "bulk" in parts:
            compare(ours, theirs, rounds, lambda server: workloads.bulk(server, file, FILE_ROWS, COPIES))
        if "table" in parts:
            compare(ours, theirs, rounds, lambda server: tables.small(server, scratch, seconds))
        if "sink" in parts:
            compare(ours, theirs, rounds, lambda server: groups.payments(server, scratch, seconds))
        if "aggregate" in parts:
            for server in (ours, theirs):
                server.sql("DROP TABLE IF EXISTS events")
                workloads.load_flights(server, scratch)
            for name, query in workloads.QUERIES.items():
                workloads.expect(name, ours.sql(query), theirs.sql(query))
            compare(ours, theirs, rounds, workloads.aggregates)
        if "contention" in parts:
            for server in (ours, theirs):
                limits.load_ledger(server)
            compare(ours, theirs, rounds, lambda server: limits.contention(server, scratch, max(1, seconds // 3)))


def run(program: Path, baseline: Path | None, scratch: Path, parts: list[str], rounds: int, seconds: int) -> None:
    file = scratch / "rows.bin"
    if {"bulk", "seek", "scale"} & set(parts):
        workloads.write_copy_file(file, FILE_ROWS)
    if BESIDE_POSTGRES & set(parts):
        side_by_side(program, baseline, scratch, parts, rounds, seconds)
    if "limits" in parts:
        alone(*(limits.passed(program, scratch) for _ in range(rounds)))
    if "connections" in parts:
        with servers.millrace(program, scratch / "millrace") as ours:
            alone(limits.connections(ours))
    if "large-table" in parts:
        alone(tables.large(program, scratch, seconds))
    if "seek" in parts:
        with servers.millrace(program, scratch / "millrace") as ours:
            alone(workloads.seeks(ours, file, FILE_ROWS))
    if "scale" in parts:
        with servers.millrace(program, scratch / "millrace") as ours:
            alone(*(scale.run(ours, scratch, file) for _ in range(rounds)))
    if "memory" in parts:
        workloads.write_copy_file(file, FILE_ROWS * COPIES)
        with servers.millrace(program, scratch / "millrace") as ours:
            alone(workloads.peak_memory(ours, file, FILE_ROWS * COPIES))
    if "delivery" in parts:
        with servers.millrace(program, scratch / "millrace") as ours:
            load = partial(workloads.run_inserts, ours, scratch, seconds, 1)
            alone(*(groups.delivery(ours, "one node", seconds, load) for _ in range(rounds)))
        with servers.cluster(program, scratch / "cluster") as nodes:
            load = partial(cluster.pgbench, nodes, scratch, seconds)
            alone(*(groups.delivery(nodes.server(), "three replicas", seconds, load, 3) for _ in range(rounds)))
    if "members" in parts:
        with servers.millrace(program, scratch / "millrace") as ours:
            alone(groups.rolling_restart(ours) | groups.idle(ours, seconds))
    if "cluster" in parts:
        with servers.cluster(program, scratch / "cluster") as nodes:
            alone(*(cluster.latency(nodes, scratch, seconds) for _ in range(rounds)))
            alone(*(cluster.failover(nodes) for _ in range(rounds)))
    if "partitions" in parts:
        for shape in partitions.SHAPES:
            with servers.cluster(program, scratch / "cluster") as nodes:
                alone(partitions.run(nodes, shape, seconds))
    if "cost" in parts:
        workloads.write_copy_file(file, 4 * FILE_ROWS)
        with servers.cluster(program, scratch / "cluster") as nodes:
            alone(*(cluster.cost(nodes, scratch, seconds, file, 4 * FILE_ROWS) for _ in range(rounds)))
    if "connectors" in parts:
        workloads.write_copy_file(file, FILE_ROWS)
        with servers.millrace(program, scratch / "millrace") as ours:
            transfers.load(ours, file, COPIES)
            with servers.postgres(scratch / "peer") as theirs:
                both = partial(transfers.into_postgres, ours, theirs, file, FILE_ROWS, COPIES)
                alone(*(both(turn % 2 == 1) for turn in range(rounds)))
            with servers.millrace(program, scratch / "peer") as standby:
                alone(*(transfers.mirror(ours, standby, FILE_ROWS * COPIES) for _ in range(rounds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", type=Path, required=True, help="the release binary")
    parser.add_argument("--baseline", type=Path, help="another build of Millrace, to stand in for Postgres")
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "soak"], default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=10, help="of each pgbench run")
    parser.add_argument("--minutes", type=float, default=20, help="of the soak, which runs only if it is named")
    parser.add_argument("--scratch", type=Path, default=Path("/var/tmp"), help="on a real disk, with 30 GB free")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="millrace-bench-", dir=options.scratch) as directory:
        Path(directory).chmod(0o755)
        run(options.millrace, options.baseline, Path(directory), options.only, options.rounds, options.seconds)
        if "soak" in options.only:
            with servers.millrace(options.millrace, Path(directory) / "millrace") as ours:
                alone(soak.run(ours, Path(directory), options.minutes))


if __name__ == "__main__":
    main()
