import sys
from typing import Any

import psycopg
import pytest
from programs import EXAMPLES, run
from psycopg.types import TypeInfo
from psycopg.types.json import Json, Jsonb
from psycopg_pool import ConnectionPool
from scenarios import TYPES, Pair, check_shipments
from servers import Server


def test_the_example_produces_replays_and_consumes(server: Server) -> None:
    check_shipments(server, run(sys.executable, EXAMPLES / "python/shipments.py", server.url))


def parameter(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [parameter(name.removesuffix("[]"), item) for item in value]
    return {"json": Json, "jsonb": Jsonb}[name](value) if isinstance(value, dict) else value


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_every_type_round_trips(both: Pair, placeholder: str) -> None:
    def client(server: Server) -> object:
        with server.connect() as db:
            cursor = db.execute("SELECT * FROM samples ORDER BY id", binary=placeholder == "%b")
            rows = cursor.fetchall()
            for row in rows:
                values = [parameter(name, value) for name, value in zip(TYPES, row, strict=True)]
                db.execute(f"INSERT INTO echoes VALUES ({', '.join([placeholder] * len(row))})", values)
            return rows, [tuple(column) for column in cursor.description or []]

    both.round_trip(client)


def test_a_pipeline_savepoints_and_a_named_cursor(server: Server) -> None:
    with psycopg.connect(server.url) as db:
        db.execute("CREATE TABLE t (a int CHECK (a >= 0))")
        db.cursor().executemany("INSERT INTO t VALUES (%s)", [(number,) for number in range(250)])
        with pytest.raises(psycopg.errors.CheckViolation), db.transaction():
            db.execute("INSERT INTO t VALUES (7)")
            db.execute("INSERT INTO t VALUES (-1)")
        db.commit()
        with db.cursor("pages") as cursor:
            cursor.execute("SELECT a FROM t WHERE a < %s ORDER BY a", [220])
            assert [number for (number,) in cursor] == list(range(220))


def test_looks_up_a_type(both: Pair) -> None:
    def client(server: Server) -> object:
        with server.connect() as db:
            found = TypeInfo.fetch(db, "timestamptz")
            return found and (found.oid, found.array_oid, found.regtype, TypeInfo.fetch(db, "hstore"))

    both.agree(client)


def test_errors_name_what_failed(both: Pair) -> None:
    def client(server: Server) -> object:
        errors = []
        for values in ("(1, 1)", "(2, NULL)", "(2, -1)", "(2, 'x')"):
            with pytest.raises(psycopg.Error) as raised:
                server.sql(f"INSERT INTO t VALUES {values}")
            found = raised.value.diag
            errors.append((found.sqlstate, found.message_primary, found.table_name, found.constraint_name))
        return errors

    both.sql("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL CHECK (n > 0)); INSERT INTO t VALUES (1, 1)")
    both.agree(client)


# Npgsql's, which sends the long one while it has prepared statements to keep. asyncpg's runs in its own pool.
@pytest.mark.parametrize(
    "reset",
    [
        "DISCARD ALL",
        "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all(); "
        "DISCARD SEQUENCES; DISCARD TEMP",
    ],
)
def test_a_pools_reset_leaves_a_new_session(server: Server, reset: str) -> None:
    def clear(db: psycopg.Connection[Any]) -> None:
        db.execute(reset)

    sessions = set()
    with ConnectionPool(server.url, min_size=1, kwargs={"autocommit": True}, reset=clear) as pool:
        for _ in range(2):
            with pool.connection() as db:
                assert db.execute("SHOW TimeZone").fetchall() == [("UTC",)]
                db.execute("SET TIME ZONE 'Asia/Tokyo'; DECLARE c CURSOR WITH HOLD FOR SELECT 1")
                db.execute("CREATE TEMPORARY TABLE scratch (a int)")
                sessions.add(db.info.backend_pid)
    assert len(sessions) == 1, "the pool drops a connection whose reset fails"
