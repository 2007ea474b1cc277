"""Consumer groups and sinks. Each function checks its outcome, and returns its figures by name."""

import asyncio
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psycopg
import tables
from servers import Server
from workloads import COLUMNS, TOPIC, Figures, expect, pgbench

PAYMENTS = 500_000
STATIC_MEMBERS = 60
IDLE_MEMBERS = 1000
END = 0

# Runs INSERTs into `events` with these further flags of pgbench, and gives their count and rate.
Load = Callable[..., tuple[int, float]]


def consume(url: str) -> tuple[int, list[float]]:
    """Counts the load's rows up to the END. A probe's id is minus the time at which it was sent."""
    count, delays, acked = 0, [], time.monotonic()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DECLARE c CURSOR WITH HOLD FOR SELECT id FROM events AT GROUP readers")
        is_over = False
        while (rows := connection.execute("FETCH 1000 FROM c").fetchall()) or not is_over:
            now = time.monotonic_ns()
            count += sum(number > END for (number,) in rows)
            delays += [(now + number) / 1e6 for (number,) in rows if number < END]
            is_over |= (END,) in rows
            if time.monotonic() > acked + 1:
                connection.execute("ACK c ALL")
                acked = time.monotonic()
    return count, delays


def probe(url: str, seconds: int) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            connection.execute("INSERT INTO events VALUES (%s, '')", [-time.monotonic_ns()])
            time.sleep(0.004)


def delivery(server: Server, name: str, seconds: int, load: Load, pgbenches: int = 1) -> Figures:
    """One member reads every row, both while the peak is found and at half of it."""
    server.sql("DROP CONSUMER GROUP IF EXISTS readers")
    server.recreate("events", COLUMNS, TOPIC)
    server.sql("CREATE CONSUMER GROUP readers ON events")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        consumer = pool.submit(consume, server.url)
        try:
            at_peak, peak = load()
            server.settle()
            prober = pool.submit(probe, server.url, seconds - 1)
            at_half, _ = load("--rate", str(peak / 2 / pgbenches))
            prober.result()
        finally:
            server.sql(f"INSERT INTO events VALUES ({END}, '')")
        count, delays = consumer.result()
    expect("rows fetched", count, at_peak + at_half)
    server.sql("DROP TOPIC events CASCADE")
    return {
        f"{name}: peak INSERTs with a member reading (commits/s)": peak,
        f"{name}: INSERT to FETCH at half of that, median (ms)": statistics.median(delays),
        f"{name}: INSERT to FETCH at half of that, p99 (ms)": statistics.quantiles(delays, n=100)[98],
    }


def payments(server: Server, scratch: Path, seconds: int) -> Figures:
    """Millrace runs a sink over a backlog. Postgres runs the idempotent consumer, from 32 connections."""
    name = "payments applied once, by a sink for Millrace (rows/s)"
    tables.load(server, tables.ACCOUNTS)
    server.sql("VACUUM ANALYZE balances")
    if not server.is_millrace:
        server.settle()
        return {name: pgbench(server, scratch, tables.CONSUMER, seconds, f"accounts={tables.ACCOUNTS}")[1]}
    server.recreate("payments", "key text, account bigint", "partitions = 8, key = 'account'")
    server.sql(f"""INSERT INTO payments SELECT floor(random() * 1e12)::bigint::text || g::text,
        1 + floor(random() * {tables.ACCOUNTS})::bigint FROM generate_series(1, {PAYMENTS}) g""")
    server.settle()
    start = time.perf_counter()
    server.sql("""CREATE SINK apply FROM payments WITH (dedup_key = 'key', dedup_window = '1 day')
        AS UPDATE balances SET cents = cents + 1 FROM payments WHERE id = account""")
    while server.sql("SELECT sum(lag) FROM sys.consumer_lag") != [(0,)]:
        expect("the sink's state", server.sql("SELECT state FROM sys.sinks"), [("running",)])
        time.sleep(0.2)
    rate = PAYMENTS / (time.perf_counter() - start)
    expect(
        "cents", server.sql("SELECT sum(cents) FROM balances"), server.sql("SELECT count(DISTINCT key) FROM payments")
    )
    server.sql("DROP TOPIC payments CASCADE")
    server.settle()
    return {name: rate}


def owners(server: Server) -> dict[int, str | None]:
    return dict(server.sql("SELECT partition, member FROM sys.consumer_lag"))


def rolling_restart(server: Server) -> Figures:
    """The owners are compared while each member is away, and again when it is back."""
    server.recreate("events", COLUMNS, f"partitions = {2 * STATIC_MEMBERS}")
    server.sql("CREATE CONSUMER GROUP fleet ON events")

    def join(number: int) -> psycopg.Connection[tuple[Any, ...]]:
        connection = server.connect()
        declare = "DECLARE c CURSOR WITH HOLD FOR SELECT id FROM events AT GROUP fleet MEMBER %s WAIT '0 s'"
        connection.execute(declare, [f"m{number}"])
        return connection

    members, moved = [join(number) for number in range(STATIC_MEMBERS)], set[int]()
    while sorted(Counter((before := owners(server)).values()).values()) != [2] * STATIC_MEMBERS:
        time.sleep(0.1)
    for number, member in enumerate(members):
        member.close()
        time.sleep(0.05)
        away = owners(server)
        members[number] = join(number)
        moved |= {
            partition for now in (away, owners(server)) for partition in now if now[partition] != before[partition]
        }
    for member in members:
        member.close()
    server.sql("DROP TOPIC events CASCADE")
    return {f"partitions moved by a rolling restart of {STATIC_MEMBERS} static members": len(moved)}


async def idle_share(server: Server, wait: str, seconds: int) -> float:
    async def poll(connection: psycopg.AsyncConnection[tuple[Any, ...]]) -> None:
        while True:
            await connection.execute("FETCH 100 FROM c")

    members = [await psycopg.AsyncConnection.connect(server.url, autocommit=True) for _ in range(IDLE_MEMBERS)]
    for member in members:
        await member.execute("DECLARE c CURSOR WITH HOLD FOR SELECT id FROM events AT GROUP idlers WAIT %s", [wait])
    polls = [asyncio.create_task(poll(member)) for member in members]
    await asyncio.sleep(5)
    before = server.cpu_seconds()
    await asyncio.sleep(seconds)
    share = (server.cpu_seconds() - before) / seconds
    expect("members with a partition", len(set(owners(server).values()) - {None}), IDLE_MEMBERS)
    expect("members that failed", [task.exception() for task in polls if task.done()], [])
    for task in polls:
        task.cancel()
    await asyncio.wait(polls)
    for member in members:
        await member.close()
    return share


def idle(server: Server, seconds: int) -> Figures:
    """Each member has one empty partition, and polls it in a loop."""
    server.recreate("events", COLUMNS, f"partitions = {IDLE_MEMBERS}")
    server.sql("CREATE CONSUMER GROUP idlers ON events")
    return {
        f"{IDLE_MEMBERS:,} idle members, WAIT '{wait}' (% of a core)": 100
        * asyncio.run(idle_share(server, wait, seconds))
        for wait in ("500ms", "5s")
    }
