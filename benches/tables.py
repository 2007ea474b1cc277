"""Work on tables with a primary key. Each function checks its outcome, and returns its figures by name."""

import signal
import time
from pathlib import Path

import servers
from servers import Server
from workloads import Figures, expect, pgbench

ACCOUNTS = 100_000
LARGE_ROWS = 10_000_000
BALANCES = "id bigint PRIMARY KEY, cents bigint NOT NULL CHECK (cents >= 0)"

CONSUMER = """\\set id random(1, :accounts)
\\set key random(1, 1000000000000000000)
BEGIN;
INSERT INTO processed VALUES (:key) ON CONFLICT DO NOTHING;
UPDATE balances SET cents = cents + 1 WHERE id = :id;
COMMIT;"""
LOOKUP = "\\set id random(1, :accounts)\nSELECT cents FROM balances WHERE id = :id \\gset"


def load(server: Server, accounts: int) -> None:
    server.recreate("processed", "key text PRIMARY KEY", "partitions = 1")
    server.recreate("balances", BALANCES, "partitions = 1")
    server.sql(f"INSERT INTO balances SELECT g, 0 FROM generate_series(1, {accounts}) g")


def consume_and_look_up(server: Server, scratch: Path, seconds: int, accounts: int) -> Figures:
    done, consumed = pgbench(server, scratch, CONSUMER, seconds, f"accounts={accounts}")
    totals = server.sql("SELECT (SELECT count(*) FROM processed), (SELECT sum(cents) FROM balances)")
    expect("keys and cents", totals, [(done, done)])
    _, looked_up = pgbench(server, scratch, LOOKUP, seconds, f"accounts={accounts}")
    return {
        f"idempotent consumer, {accounts:,} accounts (commits/s)": consumed,
        f"lookup by key, {accounts:,} accounts (reads/s)": looked_up,
    }


def small(server: Server, scratch: Path, seconds: int) -> Figures:
    load(server, ACCOUNTS)
    server.sql("VACUUM ANALYZE balances")
    server.settle()
    figures = consume_and_look_up(server, scratch, seconds, ACCOUNTS)
    server.settle()
    return figures


def large(program: Path, scratch: Path, seconds: int) -> Figures:
    """One table through three runs of a node: the first is stopped, and the second killed."""
    data, figures, peaks = scratch / "large", Figures(), []
    last_row = f"SELECT id FROM balances WHERE id = {LARGE_ROWS}"

    def note(name: str, start: float) -> float:
        figures[f"{LARGE_ROWS:,} rows: {name} (s)"] = time.perf_counter() - start
        return time.perf_counter()

    with servers.millrace_process(program, data) as server:
        start = time.perf_counter()
        load(server, LARGE_ROWS)
        expect("the last row", server.sql(last_row), [(LARGE_ROWS,)])
        start = note("load in one statement", start)
        expect("rows", server.sql("SELECT count(*) FROM balances"), [(LARGE_ROWS,)])
        start = note("count", start)
        server.sql("CHECKPOINT")
        note("compact", start)
        figures |= consume_and_look_up(server, scratch, seconds, LARGE_ROWS)
        total = server.sql("SELECT count(*), sum(cents) FROM balances")
        peaks.append(server.peak_memory_mib())
    for name in ("first lookup after a clean stop", "first lookup after kill -9, which rebuilds the index"):
        start = time.perf_counter()
        with servers.millrace_process(program, data, end=signal.SIGKILL) as server:
            expect("the last row", server.sql(last_row), [(LARGE_ROWS,)])
            note(name, start)
            expect("rows and cents", server.sql("SELECT count(*), sum(cents) FROM balances"), total)
            peaks.append(server.peak_memory_mib())
    return figures | {f"{LARGE_ROWS:,} rows: peak memory (MiB)": max(peaks)}
