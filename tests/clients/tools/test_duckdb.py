"""DuckDB's postgres extension, and the steps of its source one by one."""

from importlib.metadata import files
from itertools import pairwise

import answers
import duckdb
import pytest
from servers import Server

LAST_PAGE = 2**32 - 1


def scan(server: Server, columns: str, schema: str, table: str, conditions: list[str]) -> list[bytes]:
    """The messages of a binary COPY. The extension reads by ranges of ctid if pg_class says that a table has pages."""
    relation = f'"{schema}"."{table}"'
    with server.connect() as db:
        db.execute("BEGIN TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        ((pages,),) = db.execute("SELECT relpages FROM pg_class WHERE oid = %s::regclass", [relation])
        if pages > 0:
            conditions = [f"ctid BETWEEN '(0,0)'::tid AND '({LAST_PAGE},0)'::tid", *conditions]
        where = f"WHERE {' AND '.join(conditions)}" if conditions else ""
        statement = f'COPY (SELECT {columns} FROM {relation} {where}) TO STDOUT (FORMAT "binary");'
        with db.cursor().copy(statement.encode()) as copy:
            messages = [bytes(message) for message in copy]
        db.execute("COMMIT")
    return messages


def test_the_extension_attaches_and_reads_what_it_reads_from_postgres(server: Server, postgres: Server) -> None:
    # Only DuckDB's site and this repackaging serve the extension. DuckDB loads it only if it bears DuckDB's signature.
    (extension,) = (it for it in files("duckdb-extension-postgres-scanner") or [] if it.suffix == ".duckdb_extension")
    answers.stock(server, postgres)

    def read(each: Server) -> list[object]:
        with duckdb.connect(config={"autoinstall_known_extensions": False, "allow_community_extensions": False}) as db:
            db.execute(f"LOAD '{extension.locate()}'; ATTACH '{each.url}' AS m (TYPE postgres, READ_ONLY)")
            queries = [
                'SELECT columns(*)::varchar FROM m.public."Every Type" ORDER BY ALL',
                "SELECT count(*) FROM m.public.orders",
                "SELECT id, total FROM m.shop.paid_orders WHERE total < 99.5 ORDER BY ALL",
                'SELECT column_name, column_type FROM (DESCRIBE m.public."Every Type")',
            ]
            return [db.execute(query).fetchall() for query in queries]

    found = read(server)
    assert all(found)
    assert found == read(postgres)


def test_attaching_gets_postgress_answers(server: Server, postgres: Server) -> None:
    answers.compare("duckdb", server, postgres)


@pytest.mark.parametrize("maintenance", ["SELECT 1", "VACUUM ANALYZE", "CHECKPOINT"])
def test_scans_get_postgress_bytes_a_row_to_a_message(maintenance: str, server: Server, postgres: Server) -> None:
    answers.stock(server, postgres)
    for each in (server, postgres):
        each.sql(maintenance)
    scans: list[tuple[str, str, str, list[str]]] = [
        ("*", "public", "Every Type", []),
        ('"parsed"::VARCHAR, "counts"::VARCHAR[]', "public", "Every Type", [r""""bytes" = '\x00FF'::BYTEA"""]),
        ("NULL", "public", "orders", []),
        ('"id", "total"', "shop", "paid_orders", ["\"placed\" >= '2026-03-01 00:00:00+00'", "\"total\" < '99.50'"]),
        ('"name"', "shop", "customers", ['"name" > \'B\' COLLATE "C"', "\"id\" IN ('2', '3')", '"region" IS NOT NULL']),
    ]
    for arguments in scans:
        ours, theirs = (scan(each, *arguments) for each in (server, postgres))
        # The extension looks for the header at the start of the first message, and for a row right after it.
        assert ours[0][:19] == theirs[0][:19]
        assert sorted([ours[0][19:], *ours[1:]]) == sorted([theirs[0][19:], *theirs[1:]]), arguments
        assert len(ours) > 1


def test_ranges_of_ctid_that_share_their_ends_give_each_row_once(server: Server) -> None:
    answers.stock(server)
    ids = []
    for first, last in pairwise([0, 1, 2, 100, LAST_PAGE]):
        ids += server.sql(f"SELECT id FROM orders WHERE ctid BETWEEN '({first},0)'::tid AND '({last},0)'::tid")
    assert sorted(ids) == [(n,) for n in range(1, 501)]
