"""What a row costs the server, in a topic of one size and in one ten times as large."""

from collections.abc import Callable
from pathlib import Path

import workloads
from servers import Server
from workloads import COLUMNS, FILE_ROWS, TOPIC, Figures, expect

SMALL_COPIES = 4
INSERT_SECONDS = 3


def consume(server: Server, rows: int) -> None:
    with server.connect() as connection:
        connection.execute("CREATE CONSUMER GROUP readers ON events")
        connection.execute("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM events AT GROUP readers WAIT '0s'")
        fetched = 0
        while count := connection.execute("FETCH 2000 FROM c", binary=True).rowcount:
            fetched += count
        expect("rows fetched", fetched, rows)
    server.sql("DROP CONSUMER GROUP readers")


def costs(server: Server, scratch: Path, file: Path, copies: int) -> Figures:
    rows, figures = FILE_ROWS * copies, {}

    def measure(name: str, work: Callable[[], object], count: Callable[[], int] = lambda: rows) -> None:
        before = server.cpu_seconds()
        work()
        figures[f"{name} (µs of a core)"] = (server.cpu_seconds() - before) / count() * 1e6

    def aggregate() -> None:
        for _ in range(10):
            groups = server.sql("SELECT id % 100, count(*) FROM events GROUP BY 1")
            expect("rows aggregated", sum(count for _, count in groups), rows)

    server.recreate("events", COLUMNS, TOPIC)
    server.settle()
    load = [f"\\copy events FROM '{file}' (FORMAT binary)"] * copies
    measure("a row by COPY, through conversion", lambda: server.psql(*load, "CHECKPOINT"))
    server.settle()
    measure("a row replayed from the log", lambda: workloads.replay(server, rows))
    measure("a row fetched by a group", lambda: consume(server, rows))
    measure("100 rows aggregated", aggregate, lambda: rows // 10)
    server.sql("ALTER TOPIC events SET (local_retention = '0 seconds')")
    server.settle()
    measure("a row replayed from Parquet", lambda: workloads.replay(server, rows))
    measure(
        "a 1-row INSERT",
        lambda: workloads.run_inserts(server, scratch, INSERT_SECONDS, 1),
        lambda: server.sql("SELECT count(*) FROM events")[0][0] - rows,
    )
    return figures


def run(server: Server, scratch: Path, file: Path) -> Figures:
    small, large = (costs(server, scratch, file, copies) for copies in (SMALL_COPIES, 10 * SMALL_COPIES))
    figures = {}
    for name in small:
        figures[f"{name}, at {SMALL_COPIES * FILE_ROWS:,} rows"] = small[name]
        figures[f"{name.split(' (')[0]}, at ten times that (times)"] = large[name] / small[name]
    return figures
