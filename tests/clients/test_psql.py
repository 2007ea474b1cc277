"""psql prints what it prints on PostgreSQL."""

from pathlib import Path

import pytest
from scenarios import Pair, check_shipments
from servers import Server


@pytest.mark.parametrize(
    "command",
    [
        r"\d",
        r"\d orders",
        r"\d+ orders",
        r"\d customers",
        r"\d+ customers",
        r'\d sales."Line Items"',
        r"\d big_orders",
        r"\d+ big_orders",
        r"\d orders_status",
        r"\d customers_pkey",
        r"\d customers_id_seq",
        r"\dt",
        r"\dt sales.*",
        r"\dt *ord*",
        r"\dv",
        r"\di",
        r"\ds",
        r"\dn sales",
        r"\du millrace",
        r"\l millrace",
        r"\df",
        r"\df pg_catalog.initcap",
        r"\dT",
        r"\dp",
        r"\sv big_orders",
    ],
)
def test_describes(shop: Pair, command: str) -> None:
    shop.agree(lambda server: server.psql(command))


@pytest.mark.parametrize("command", [r"\l", r"\l+", r"\du", r"\du+", r"\dn+", r"\dt+", r"\d+"])
def test_lists_what_differs_between_servers(shop: Pair, command: str) -> None:
    """Sizes, and PostgreSQL's other roles and databases, differ. The columns do not."""
    shop.agree(lambda server: server.psql(r"\pset format csv", command).splitlines()[:2])
    assert "millrace" in shop.server.psql(command)


def test_describes_a_built_in_type(both: Pair) -> None:
    """Millrace has no comments on what is built in."""
    both.postgres.sql("COMMENT ON TYPE uuid IS NULL")
    both.agree(lambda server: server.psql(r"\dT pg_catalog.uuid"))


def test_lists_schemas(shop: Pair) -> None:
    """Millrace has sys, and no role pg_database_owner to own public."""
    shop.postgres.sql("CREATE SCHEMA sys; ALTER SCHEMA public OWNER TO millrace")
    shop.agree(lambda server: server.psql(r"\dn"))


@pytest.mark.parametrize("format", ["text", "csv", "binary"])
def test_copy_round_trips_every_type(both: Pair, tmp_path: Path, format: str) -> None:
    def client(server: Server) -> bytes:
        file = tmp_path / "rows"
        server.psql(rf"\copy (SELECT * FROM samples ORDER BY id) TO '{file}' (FORMAT {format})")
        assert server.psql(rf"\copy echoes FROM '{file}' (FORMAT {format})") == "COPY 3\n"
        return file.read_bytes()

    both.round_trip(client)


def test_produces_replays_and_consumes(server: Server) -> None:
    output = server.psql(
        r"\set QUIET on",
        r"\a",
        r"\t",
        r"\f ' '",
        "CREATE TOPIC shipments (city text); CREATE CONSUMER GROUP tracking ON shipments",
        "INSERT INTO shipments VALUES ('Oslo'), ('Lima'), ('Pune') RETURNING 'produced', _offset, city",
        "SELECT 'replayed', _offset, city FROM shipments AT OFFSET 1",
        "DECLARE c CURSOR WITH HOLD FOR SELECT 'consumed', _offset, city FROM shipments AT GROUP tracking",
        "FETCH 3 FROM c",
        "ACK c",
    )
    check_shipments(server, output)
