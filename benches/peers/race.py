"""Runs the same work on Millrace and its peers in turn. `docs/performance.md` has the method."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import brokers
import databases
import servers
import streams
import workloads
from brokers import Brokers, Durability
from results import Results
from workloads import COPIES, FILE_ROWS

LOGS = ["Kafka", "Millrace", "NATS", "Redis"]
REDIS_INSERTS = 200_000


@dataclass
class Race:
    program: Path
    scratch: Path
    rounds: int
    seconds: int
    systems: list[str]
    # One system that fails does not cost the others their figures.
    failures: list[str] = field(default_factory=list)

    def logs(self, results: Results, durability: Durability) -> None:
        """Kafka goes first, since its peak sets the rate at which latency is measured."""
        starts: dict[str, Callable[[Path, Durability], AbstractContextManager[Brokers]]] = {
            "Kafka": brokers.kafka,
            "Millrace": partial(brokers.millrace, self.program),
            "NATS": brokers.nats,
            "Redis": brokers.redis,
        }
        for name in filter(self.systems.__contains__, LOGS):
            print(f"{name}, {durability}", file=sys.stderr)
            try:
                with starts[name](self.scratch / name, durability) as nodes, streams.load(nodes, durability) as load:
                    self.rounds_of(load, results, durability)
            except streams.LoadFailed as failure:
                self.failures.append(f"{durability}: {failure}")

    def rounds_of(self, load: streams.Load, results: Results, durability: Durability) -> None:
        name, reads = load.brokers.name, not durability.fsync
        for _ in range(self.rounds):
            results.add(name, streams.produce(load, self.seconds, then_consume=reads), durability)
            if reads:
                results.add(name, streams.live(load, self.seconds), durability)
        peak = f"{durability}: produce, as acknowledged (MB/s)"
        if not reads or durability.replicas == 1 or "Kafka" not in results.samples[peak]:
            return
        # A system that cannot keep up has a backlog, and no latency to speak of.
        rate = results.median(peak, "Kafka") / 2
        if results.median(peak, name) > rate:
            streams.latency(load, 3, rate)
            for _ in range(self.rounds):
                results.add(name, streams.latency(load, self.seconds, rate), durability)

    def writes(self, results: Results) -> None:
        file = self.scratch / "rows.bin"
        workloads.write_copy_file(file, FILE_ROWS)
        with (
            servers.millrace(self.program, self.scratch / "millrace") as ours,
            servers.postgres(self.scratch / "postgres") as postgres,
            brokers.redis(self.scratch / "redis", Durability(replicas=1, fsync=True)) as redis,
        ):
            for _ in range(self.rounds):
                for server in (ours, postgres):
                    results.add(server.name, workloads.inserts(server, self.scratch, self.seconds, rows=1))
                results.add("Redis", databases.redis_inserts(redis, REDIS_INSERTS))
            for _ in range(self.rounds):
                for server in (ours, postgres):
                    results.add(server.name, workloads.bulk(server, file, FILE_ROWS, COPIES))
                results.add("the disk", databases.disk(self.scratch, FILE_ROWS * COPIES // 1000))

    def aggregates(self, results: Results) -> None:
        with (
            servers.millrace(self.program, self.scratch / "millrace") as ours,
            servers.postgres(self.scratch / "postgres") as postgres,
        ):
            for server in (ours, postgres):
                workloads.load_flights(server, self.scratch)
            with databases.duckdb_over(ours) as duckdb:
                for name, query in workloads.QUERIES.items():
                    workloads.expect(name, ours.sql(query), postgres.sql(query))
                for _ in range(self.rounds):
                    results.add("DuckDB", databases.duckdb_aggregates(duckdb))
                    for server in (ours, postgres):
                        results.add(server.name, workloads.aggregates(server))

    def footprint(self, results: Results) -> None:
        for _ in range(self.rounds):
            results.add("Millrace", databases.footprint(self.program, self.scratch / "millrace"))


PARTS: dict[str, Callable[[Race, Results], None]] = {
    "one": partial(Race.logs, durability=Durability(replicas=1, fsync=False)),
    "three": partial(Race.logs, durability=Durability(replicas=3, fsync=False)),
    "one-fsync": partial(Race.logs, durability=Durability(replicas=1, fsync=True)),
    "three-fsync": partial(Race.logs, durability=Durability(replicas=3, fsync=True)),
    "writes": Race.writes,
    "aggregates": Race.aggregates,
    "footprint": Race.footprint,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", type=Path, required=True, help="the release binary")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=LOGS, help="the systems of the first four parts")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=15, help="of each timed load")
    parser.add_argument("--scratch", type=Path, default=Path("/var/tmp"), help="on a real disk, with 40 GB free")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="millrace-bench-", dir=options.scratch) as directory:
        Path(directory).chmod(0o755)
        race = Race(options.millrace, Path(directory), options.rounds, options.seconds, options.logs)
        for part in options.only:
            results = Results()
            PARTS[part](race, results)
            print(results.table(), results.chart(), "", sep="\n\n", flush=True)
    if race.failures:
        raise SystemExit("\n".join(race.failures))


if __name__ == "__main__":
    main()
