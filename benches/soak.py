"""A long load of every kind at a steady rate, to see whether the server's memory stays flat."""

import random
import statistics
import sys
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import psycopg
import tables
from limits import capped
from servers import Server
from workloads import COLUMNS, Figures, expect, random_text, run_inserts

Connection = psycopg.Connection[tuple[Any, ...]]

CAP_MIB = 3072
INSERTS_PER_SECOND = 1000
COPY_ROWS = 1000
KEYS = 10_000
RETAINED = "partitions = 4, segment_bytes = '8MB', retention = '1 minute', local_retention = '10 seconds'"


class Load:
    """Each step is repeated by a connection of its own."""

    def __init__(self, server: Server) -> None:
        self.server, self.is_over = server, threading.Event()
        self.fetched = 0
        self.rows = b"".join(b"%d\t%s\n" % (row, random_text()) for row in range(COPY_ROWS))

    def repeat(self, step: Callable[[Connection], None], seconds: float, first: str = "SELECT 1") -> int:
        count, due = 0, time.monotonic()
        with self.server.connect() as connection:
            connection.execute(first.encode())
            while not self.is_over.wait(max(0, due - time.monotonic())):
                step(connection)
                count, due = count + 1, due + seconds
        return count

    def copy(self, connection: Connection) -> None:
        with connection.cursor().copy("COPY events FROM STDIN") as copy:
            copy.write(self.rows)

    def update(self, connection: Connection) -> None:
        with connection.transaction():
            for _ in range(2):
                connection.execute("UPDATE balances SET cents = cents + 1 WHERE id = %s", [random.randint(1, KEYS)])

    def fetch(self, connection: Connection) -> None:
        self.fetched += len(connection.execute("FETCH 10000 FROM c").fetchall())
        connection.execute("ACK c ALL")

    def aggregate(self, connection: Connection) -> None:
        connection.execute("SELECT id % 100, count(*), max(length(payload)) FROM events GROUP BY 1").fetchall()
        connection.execute("SELECT count(*), sum(cents * n) FROM balances JOIN counts USING (id)").fetchall()

    def reconnect(self, _: Connection) -> None:
        self.server.sql("SELECT * FROM events AT OFFSET -5")

    def scrape(self, _: Connection) -> None:
        url = urljoin(self.server.console, "/metrics")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            page.read()


def run(server: Server, scratch: Path, minutes: float) -> Figures:
    tables.load(server, KEYS)
    server.recreate("events", COLUMNS, RETAINED)
    server.sql("CREATE TABLE counts (id bigint PRIMARY KEY, n bigint)")
    server.sql("CREATE CONSUMER GROUP readers ON events")
    server.sql(f"""CREATE SINK tally FROM events AS INSERT INTO counts SELECT id % {KEYS}, count(*) FROM events
        GROUP BY 1 ON CONFLICT (id) DO UPDATE SET n = counts.n + excluded.n""")
    load, samples, seconds = Load(server), list[float](), round(minutes * 60)
    declare = "DECLARE c CURSOR WITH HOLD FOR SELECT id FROM events AT GROUP readers WAIT '100ms'"
    paces = {load.copy: 1.0, load.update: 0.02, load.aggregate: 5.0, load.reconnect: 0.05, load.scrape: 1.0}
    with capped(server, CAP_MIB), ThreadPoolExecutor(len(paces) + 2) as pool:
        steps = {step.__name__: pool.submit(load.repeat, step, pace) for step, pace in paces.items()}
        steps["fetch"] = pool.submit(load.repeat, load.fetch, 0.1, declare)
        inserts = pool.submit(run_inserts, server, scratch, seconds, 1, "--rate", str(INSERTS_PER_SECOND))
        try:
            while not inserts.done() and not any(step.done() for step in steps.values()):
                samples.append(server.memory_mib())
                if len(samples) % 60 == 0:
                    print(f"minute {len(samples) // 60}: {statistics.median(samples[-60:]):.0f} MiB", file=sys.stderr)
                time.sleep(1)
        finally:
            load.is_over.set()
        done = Counter({name: step.result() for name, step in steps.items()})
        rows = inserts.result()[0] + done["copy"] * COPY_ROWS
    deadline = time.monotonic() + 30
    while (tallied := server.sql("SELECT sum(n) FROM counts")) != [(rows,)] and time.monotonic() < deadline:
        time.sleep(0.2)
    expect("rows that the sink counted", tallied, [(rows,)])
    expect("cents", server.sql("SELECT sum(cents) FROM balances"), [(2 * done["update"],)])
    quarter = len(samples) // 4
    later = samples[quarter:]
    return {
        f"mixed load for {minutes:g} minutes: rows written": rows,
        "rows fetched by the group": load.fetched,
        "connections made": done["reconnect"],
        "memory: median of the second quarter (MiB)": statistics.median(later[:quarter]),
        "memory: median of the last quarter (MiB)": statistics.median(later[-quarter:]),
        "memory: slope after the first quarter (MiB a minute)": 60
        * statistics.linear_regression(range(len(later)), later).slope,
        "memory: peak (MiB)": server.peak_memory_mib(),
    }
