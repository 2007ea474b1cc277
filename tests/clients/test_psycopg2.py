import io
from contextlib import closing
from typing import Any

import psycopg2
from psycopg2.extensions import register_adapter
from psycopg2.extras import Json, execute_values, register_uuid
from scenarios import TYPES, Pair, ship
from servers import Server

register_adapter(dict, Json)
register_uuid()  # type: ignore[no-untyped-call]


def test_produces_replays_and_consumes(server: Server) -> None:
    def execute(sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []

    with closing(psycopg2.connect(server.url)) as db, db.cursor() as cursor:
        db.autocommit = True
        ship(server, execute, "%s")


def test_every_type_round_trips(both: Pair) -> None:
    # The driver writes values into the statement, and an array of strings is a text[].
    values = ", ".join(f"%s::{name}" if name in ("json[]", "jsonb[]") else "%s" for name in TYPES)

    def client(server: Server) -> object:
        with closing(psycopg2.connect(server.url)) as db, db, db.cursor() as cursor:
            cursor.execute("SELECT * FROM samples ORDER BY id")
            rows, columns = (
                cursor.fetchall(),
                [(c.name, c.type_code, c.internal_size, c.precision, c.scale) for c in cursor.description or []],
            )
            cursor.executemany(f"INSERT INTO echoes VALUES ({values})", rows)
            return rows, columns

    both.round_trip(client)


def test_bulk_writes_and_a_named_cursor(server: Server) -> None:
    with closing(psycopg2.connect(server.url)) as db, db.cursor() as cursor:
        cursor.execute("CREATE TABLE t (a int, b text)")
        execute_values(cursor, "INSERT INTO t VALUES %s", [(number, "it's") for number in range(250)])
        cursor.copy_from(io.StringIO("250\t\\N\n"), "t")
        db.commit()
        db.set_session(isolation_level="REPEATABLE READ", readonly=True)
        with db.cursor("pages") as pages:
            pages.itersize = 100
            pages.execute("SELECT * FROM t ORDER BY a")
            assert list(pages) == [*((number, "it's") for number in range(250)), (250, None)]
        db.rollback()
