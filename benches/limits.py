"""A node at its limits, and writes beside a heavy query. Each function checks its outcome, and returns its figures."""

import os
import resource
import signal
import socket
import statistics
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import servers
from servers import Server
from workloads import COLUMNS, TOPIC, Figures, expect, run_inserts

MIB = 1 << 20
CAP_MIB = 1024
CONNECTIONS = 2000
TIMEOUT_MS = 200
LEDGER_ROWS = 10_000_000
GROUPS = 1_000_000
AGGREGATE = """SELECT count(*), sum(rows) FROM
    (SELECT account, count(*) AS rows, sum(cents), max(note) FROM ledger GROUP BY 1) accounts"""

STARTUP = b"\0\3\0\0user\0millrace\0\0"


@contextmanager
def capped(server: Server, mib: int) -> Iterator[None]:
    """Kills the server once it has been larger than that, as a container would."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.01):
            if server.peak_memory_mib() > mib:
                os.kill(server.pid, signal.SIGKILL)
                raise SystemExit(f"the server took more than {mib} MiB")

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            is_over.set()
            watcher.result()


def frame(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!i", len(body) + 4) + body


def query(sql: str) -> bytes:
    return frame(b"Q", sql.encode() + b"\0")


class Wire:
    """A bare client, since drivers hide a refused connection's SQLSTATE."""

    def __init__(self, server: Server, stack: ExitStack) -> None:
        self.socket = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
        self.replies = stack.enter_context(self.socket.makefile("rb"))

    def exchange(self, data: bytes) -> str | None:
        """The SQLSTATE of the first error, or None if the server gets ready without one."""
        self.socket.sendall(data)
        while True:
            kind, length = struct.unpack("!ci", self.replies.read(5))
            body = self.replies.read(length - 4)
            if kind == b"Z":
                return None
            if kind == b"E":
                return next(field[1:].decode() for field in body.split(b"\0") if field.startswith(b"C"))


def connect(server: Server, stack: ExitStack, *statements: str) -> Wire:
    wire = Wire(server, stack)
    for data in [frame(b"", STARTUP), *map(query, statements)]:
        expect(f"the error of {data[:60]!r}", wire.exchange(data), None)
    return wire


def hold_all(server: Server, stack: ExitStack) -> list[Wire]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The server may not have noticed yet that the last client has gone.
    time.sleep(0.2)
    return [connect(server, stack) for _ in range(CONNECTIONS)]


def passed(program: Path, scratch: Path) -> Figures:
    """The node has the defaults that it would have in a container of the cap's size, but for its timeouts."""
    flags = ["--query-memory", f"{CAP_MIB // 4}MB", "--idle-in-transaction-timeout", f"{TIMEOUT_MS}ms"]
    flags += ["--transaction-timeout", f"{2 * TIMEOUT_MS}ms"]
    figures = Figures()
    with servers.millrace(program, scratch / "limited", flags=flags) as server, capped(server, CAP_MIB):
        server.sql("CREATE TOPIC t (a text)")

        def after(*statements: str) -> Callable[[ExitStack], Wire]:
            return lambda stack: connect(server, stack, *statements)

        def bare(stack: ExitStack) -> Wire:
            return Wire(server, stack)

        def one_too_many(stack: ExitStack) -> Wire:
            hold_all(server, stack)
            return bare(stack)

        row, deep = "x" * (16 * MIB + 1), "[" * 1001 + "]" * 1001
        copy = query("COPY t FROM STDIN") + frame(b"d", row.encode()) + frame(b"c", b"")
        rows = f"SELECT repeat('x', {MIB} + g) FROM generate_series(1, {CAP_MIB // 4}) g"
        scroll = after("BEGIN", f"DECLARE c SCROLL CURSOR FOR {rows}")
        holding = after("BEGIN", "INSERT INTO t VALUES ('') RETURNING _offset")
        cases: list[tuple[str, str, Callable[[ExitStack], Wire], bytes]] = [
            ("a row over 16 MiB, by INSERT", "54000", after(), query(f"INSERT INTO t VALUES ('{row}')")),
            ("a row over 16 MiB, by COPY", "54000", after(), copy),
            ("a message over 64 MiB", "54000", after(), frame(b"Q", bytes(64 * MIB + 1))),
            ("a startup message over 10 KiB", "54000", bare, frame(b"", STARTUP.ljust(10 * 1024 + 1, b"\0"))),
            ("an expression 1,001 deep", "54001", after(), query(f"SELECT {'(' * 1001}1{')' * 1001}")),
            ("JSON 1,001 deep", "54001", after(), query(f"SELECT '{deep}'::jsonb")),
            ("connection 2,001", "53300", one_too_many, frame(b"", STARTUP)),
            (f"rows held beyond {CAP_MIB // 4} MiB of query memory", "53200", scroll, query("MOVE ALL c")),
            ("a statement of 60 MB of tiny tokens", "53200", after(), query(f"SELECT 1 IN (1{',1' * 30_000_000})")),
            (f"idle in a transaction, with {TIMEOUT_MS} ms allowed", "25P03", holding, b""),
            (f"a transaction, with {2 * TIMEOUT_MS} ms allowed", "25P04", holding, query("SELECT pg_sleep(60)")),
        ]
        for name, state, prepare, data in cases:
            with ExitStack() as stack:
                wire = prepare(stack)
                start = time.perf_counter()
                expect(name, wire.exchange(data), state)
                figures[f"{name}: until {state} (ms)"] = (time.perf_counter() - start) * 1000
            time.sleep(0.2)
            expect("rows stored", server.sql("SELECT count(*) FROM t"), [(0,)])
        return figures | {f"peak memory through all those, capped at {CAP_MIB:,} (MiB)": server.peak_memory_mib()}


def connections(server: Server) -> Figures:
    """All are open before any writes, and stay open until each has read."""
    server.recreate("events", COLUMNS, TOPIC)
    before = server.memory_mib()
    with ExitStack() as stack:
        start = time.perf_counter()
        wires, times = hold_all(server, stack), []
        opened = time.perf_counter() - start
        for number, wire in enumerate(wires):
            start = time.perf_counter()
            expect("an INSERT's error", wire.exchange(query(f"INSERT INTO events VALUES ({number}, '')")), None)
            times.append((time.perf_counter() - start) * 1000)
        for wire in wires:
            expect("a SELECT's error", wire.exchange(query("SELECT * FROM events AT OFFSET -1")), None)
        held = server.memory_mib()
    time.sleep(0.2)
    expect("connections that wrote", server.sql("SELECT count(DISTINCT id) FROM events"), [(CONNECTIONS,)])
    return {
        f"{CONNECTIONS:,} connections: opened one after another (s)": opened,
        "an INSERT on each: p99 (ms)": statistics.quantiles(times, n=100)[98],
        "memory before them (MiB)": before,
        "memory with all held, once each has written and read (MiB)": held,
    }


def load_ledger(server: Server) -> None:
    server.recreate("ledger", "account bigint, cents bigint, note text", "partitions = 8")
    server.sql(f"""INSERT INTO ledger SELECT g::bigint * 7919 % {GROUPS}, g % 10000, 'note ' || g % 1000
        FROM generate_series(1, {LEDGER_ROWS}) g""")
    server.sql("VACUUM ANALYZE ledger")
    server.settle()


def produce_p99(server: Server, scratch: Path, seconds: int) -> float:
    server.recreate("events", COLUMNS, TOPIC)
    done, _ = run_inserts(server, scratch, seconds, 1, "-c", "1", "-j", "1", "-l", f"--log-prefix={scratch}/times")
    (log,) = scratch.glob("times.*")
    times = [int(line.split()[2]) / 1000 for line in log.read_text().splitlines()]
    log.unlink()
    expect("rows inserted", server.sql("SELECT count(*) FROM events"), [(done,)])
    return statistics.quantiles(times, n=100)[98]


def contention(server: Server, scratch: Path, seconds: int) -> Figures:
    """One connection commits a row at a time: alone, then while another runs the aggregate over and over."""
    server.settle()
    idle, is_over = produce_p99(server, scratch, seconds), threading.Event()

    def aggregate(connection: psycopg.Connection[tuple[int, ...]]) -> list[float]:
        times = []
        while not is_over.is_set():
            start = time.perf_counter()
            expect("groups and rows", connection.execute(AGGREGATE).fetchall(), [(GROUPS, LEDGER_ROWS)])
            times.append((time.perf_counter() - start) * 1000)
        return times

    with server.connect() as connection, ThreadPoolExecutor(1) as pool:
        aggregates = pool.submit(aggregate, connection)
        try:
            busy = produce_p99(server, scratch, seconds)
        finally:
            is_over.set()
        return {
            "1-row INSERT, 1 connection: p99 when idle (ms)": idle,
            "the same, beside a large aggregate (ms)": busy,
            "the second over the first (times)": busy / idle,
            "that aggregate, meanwhile (ms)": statistics.median(aggregates.result()),
        }
