"""The sink into Postgres beside a plain COPY into the same table, and a mirror."""

import time
from pathlib import Path

from servers import Server
from workloads import COLUMNS, ROW_BYTES, TOPIC, Figures, expect


def load(ours: Server, file: Path, copies: int) -> None:
    ours.recreate("events", COLUMNS, TOPIC)
    ours.psql(*[f"\\copy events FROM '{file}' (FORMAT binary)"] * copies)
    ours.settle()


def until_done(server: Server, create: str, view: str, rows: int) -> float:
    """Seconds from creating a connector until it has committed all the rows."""
    with server.connect() as connection:
        start = time.perf_counter()
        connection.execute(create.encode())
        while True:
            [(committed, error)] = connection.execute(f"SELECT rows, last_error FROM {view}".encode())
            expect("the connector's error", error, None)
            if committed == rows:
                return time.perf_counter() - start
            time.sleep(0.02)


def into_postgres(ours: Server, theirs: Server, file: Path, file_rows: int, copies: int, sink_first: bool) -> Figures:
    """Both write the rows that `load` has put in the topic."""
    rows = file_rows * copies
    seconds: dict[bool, float] = {}
    for is_sink in (sink_first, not sink_first):
        theirs.recreate("events", COLUMNS, "")
        theirs.settle()
        if is_sink:
            create = f"CREATE SINK s FROM events INTO postgres WITH (url = '{theirs.url}', table = 'events')"
            seconds[is_sink] = until_done(ours, create, "sys.sinks", rows)
            ours.sql("DROP SINK s")
        else:
            start = time.perf_counter()
            theirs.psql(*[f"\\copy events FROM '{file}' (FORMAT binary)"] * copies)
            seconds[is_sink] = time.perf_counter() - start
        expect("rows in Postgres", theirs.sql("SELECT count(*) FROM events"), [(rows,)])
    return {
        "binary COPY into Postgres (MB/s)": rows * ROW_BYTES / seconds[False] / 1e6,
        "the sink into the same table (MB/s)": rows * ROW_BYTES / seconds[True] / 1e6,
        "the second over the first (times)": seconds[False] / seconds[True],
    }


def mirror(origin: Server, standby: Server, rows: int) -> Figures:
    standby.recreate("events", COLUMNS, TOPIC)
    standby.settle()
    create = f"CREATE SOURCE m INTO events FROM millrace WITH (url = '{origin.url}', topic = 'events')"
    seconds = until_done(standby, create, "sys.sources", rows)
    standby.sql("DROP SOURCE m")
    expect("rows in the mirror", standby.sql("SELECT count(*) FROM events"), [(rows,)])
    return {"a mirror catching up (MB/s)": rows * ROW_BYTES / seconds / 1e6}
