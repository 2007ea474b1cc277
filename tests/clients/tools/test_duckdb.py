"""DuckDB's postgres extension is not run, as only DuckDB's own site serves it. These are the steps of its source."""

from itertools import pairwise

import answers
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
