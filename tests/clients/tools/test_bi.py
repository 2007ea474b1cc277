"""Metabase, Grafana, DBeaver, Power BI and Tableau are not run. These are queries of the kinds that they send."""

import answers
import pytest
from psycopg.types.numeric import Int8
from servers import Server


@pytest.mark.parametrize("tool", ["metabase", "grafana", "dbeaver", "power_bi", "tableau"])
def test_queries_like_a_tools_get_postgress_answers(tool: str, server: Server, postgres: Server) -> None:
    answers.compare(tool, server, postgres)


def test_power_bi_can_map_the_type_of_every_column(server: Server, postgres: Server) -> None:
    # Npgsql knows only the types whose receive function is in pg_proc, and tells an array by that function's name.
    known = """
        SELECT t.oid, s.nspname, t.typname, receive.proname,
            CASE WHEN receive.proname = 'array_recv' THEN 'a' ELSE t.typtype END AS kind,
            CASE WHEN receive.proname = 'array_recv' THEN t.typelem WHEN t.typtype = 'r' THEN rngsubtype ELSE 0 END,
            CASE WHEN t.typtype = 'm' THEN (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid) END
        FROM pg_proc AS receive
        JOIN pg_type AS t ON t.typreceive = receive.oid
        JOIN pg_namespace AS s ON s.oid = t.typnamespace
        LEFT JOIN pg_type AS element ON element.oid = t.typelem
        LEFT JOIN pg_range ON rngtypid = t.oid
        WHERE t.typtype IN ('b', 'r', 'm', 'e', 'd') AND element.typtype IS DISTINCT FROM 'c'
            OR t.typtype = 'p' AND t.typname IN ('record', 'void')
        ORDER BY CASE WHEN receive.proname IN ('array_recv', 'oidvectorrecv') THEN 1 ELSE 0 END"""
    answers.stock(server)
    ours, theirs = ({row[0]: row for row in each.sql(known)} for each in (server, postgres))
    with server.connect() as db:
        for relation in ('"Every Type"', "information_schema.columns", "pg_type"):
            for column in db.execute(f"SELECT * FROM {relation} LIMIT 0".encode()).description or []:
                assert ours.get(column.type_code) == theirs[column.type_code], column


def test_dbeaver_opens_a_view_by_oids_sent_as_bigints(server: Server) -> None:
    answers.stock(server)
    with server.connect() as db:
        ((schema,),) = db.execute("SELECT oid FROM pg_namespace WHERE nspname = %s", ["shop"])
        views = "SELECT oid FROM pg_class WHERE relnamespace = %s AND relkind = 'v'"
        ((view,),) = db.execute(views, [Int8(schema)])
        columns = "SELECT attname FROM pg_attribute WHERE attrelid = %s AND attnum > 0 ORDER BY attnum"
        assert [name for (name,) in db.execute(columns, [Int8(view)])] == ["id", "customer", "total", "placed"]
        ((source,),) = db.execute("SELECT pg_get_viewdef(%s, true)", [Int8(view)])
    assert sorted(server.sql(source)) == server.sql("SELECT * FROM shop.paid_orders ORDER BY id")
