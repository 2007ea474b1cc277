"""psqlODBC, through pyodbc."""

import importlib
from contextlib import closing
from typing import Any

import pytest
from programs import debian
from scenarios import Pair, ship
from servers import Server


@pytest.fixture(scope="module", autouse=True)
def driver() -> None:
    debian("odbc-postgresql", "libodbc2")


def connect(server: Server, options: str = "") -> Any:
    # It links to libodbc, which may have been installed only now.
    pyodbc = importlib.import_module("pyodbc")

    address = f"Server=127.0.0.1;Port={server.port};Database=millrace;Uid=millrace"
    return closing(pyodbc.connect(f"Driver=PostgreSQL Unicode;{address};BoolsAsChar=0;{options}", autocommit=True))


def test_produces_replays_and_consumes(server: Server) -> None:
    def execute(sql: str, *parameters: object) -> Any:
        cursor = db.execute(sql, *parameters)
        return cursor.fetchall() if cursor.description else []

    with connect(server) as db:
        ship(server, execute, "?")


@pytest.mark.parametrize("options", ["UseServerSidePrepare=1", "UseServerSidePrepare=0"])
def test_every_type_round_trips(both: Pair, options: str) -> None:
    def client(server: Server) -> object:
        with connect(server, options) as db:
            cursor = db.execute("SELECT * FROM samples ORDER BY id")
            rows, columns = [tuple(row) for row in cursor], cursor.description
            cursor.executemany(f"INSERT INTO echoes VALUES ({', '.join('?' * len(columns))})", rows)
            return rows, [column[:2] for column in columns]

    both.round_trip(client)


def test_a_result_has_the_sizes_and_nullability_of_its_columns(shop: Pair) -> None:
    def client(server: Server) -> object:
        with connect(server) as db:
            return db.execute("SELECT * FROM orders").description

    shop.agree(client)


def test_a_failed_statement_is_undone_alone_and_a_cursor_pages(server: Server) -> None:
    with connect(server, "UseDeclareFetch=1;Fetch=50") as db:
        db.execute("CREATE TABLE t (a int NOT NULL)")
        db.autocommit = False
        db.cursor().executemany("INSERT INTO t VALUES (?)", [(number,) for number in range(120)])
        # The driver sets a savepoint before each statement.
        with pytest.raises(Exception, match="23502"):
            db.execute("INSERT INTO t VALUES (NULL)")
        db.commit()
        assert [row.a for row in db.execute("SELECT a FROM t WHERE a >= {fn abs(?)} ORDER BY a", -5)] == [
            *range(5, 120)
        ]


CALLS: list[tuple[str, dict[str, object]]] = [
    ("tables", {"schema": "public"}),
    ("tables", {"schema": "sales", "tableType": "TABLE"}),
    ("columns", {"table": "orders"}),
    ("columns", {"table": "customers"}),
    ("columns", {"table": "big_orders"}),
    ("columns", {"table": "Line Items", "schema": "sales"}),
    ("primaryKeys", {"table": "Line Items", "schema": "sales"}),
    ("statistics", {"table": "orders"}),
    ("statistics", {"table": "customers", "unique": True}),
    ("rowIdColumns", {"table": "customers"}),
    ("foreignKeys", {"table": "customers"}),
    ("foreignKeys", {"foreignTable": "orders"}),
    ("procedures", {"schema": "public"}),
    ("procedureColumns", {"schema": "public"}),
    ("getTypeInfo", {}),
]


@pytest.mark.parametrize(("call", "arguments"), CALLS, ids=[call for call, _ in CALLS])
def test_catalog_calls(shop: Pair, call: str, arguments: dict[str, object]) -> None:
    def client(server: Server) -> object:
        with connect(server) as db:
            cursor = getattr(db.cursor(), call)(**arguments)
            names = [column[0] for column in cursor.description]
            # A table's OID is the server's own choice.
            return names, [{k: v for k, v in zip(names, row, strict=True) if k != "table oid"} for row in cursor]

    shop.agree(client)
