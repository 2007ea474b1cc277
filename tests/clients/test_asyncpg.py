import asyncio

import asyncpg
import pytest
from scenarios import TYPES, Pair, ship
from servers import Server


def test_produces_replays_and_consumes(server: Server) -> None:
    with asyncio.Runner() as loop:
        db = loop.run(asyncpg.connect(server.url))
        ship(server, lambda sql, *parameters: map(tuple, loop.run(db.fetch(sql, *parameters))), "$1")
        loop.run(db.close())


@pytest.mark.parametrize("write", ["insert", "copy"])
def test_every_type_round_trips_in_binary(both: Pair, write: str) -> None:
    async def client(server: Server) -> object:
        async with asyncpg.create_pool(server.url, min_size=1, max_size=1) as pool:
            rows = [tuple(row) for row in await pool.fetch("SELECT * FROM samples ORDER BY id")]
            if write == "copy":
                await pool.copy_records_to_table("echoes", records=rows)
            else:
                values = ", ".join(f"${index + 1}" for index in range(len(TYPES)))
                await pool.executemany(f"INSERT INTO echoes VALUES ({values})", rows)
            return rows

    both.round_trip(lambda server: asyncio.run(client(server)))


def test_the_pool_resets_a_connection_and_keeps_it(server: Server) -> None:
    async def client() -> set[int]:
        sessions = set()
        async with asyncpg.create_pool(server.url, min_size=1, max_size=1) as pool:
            for _ in range(2):
                async with pool.acquire() as db:
                    assert await db.fetchval("SHOW TimeZone") == "UTC"
                    await db.execute("SET TIME ZONE 'Asia/Tokyo'; DECLARE c CURSOR WITH HOLD FOR SELECT 1")
                    sessions.add(db.get_server_pid())
        return sessions

    assert len(asyncio.run(client())) == 1


def test_a_cursor_pages_and_a_cached_statement_follows_its_table(server: Server) -> None:
    async def client() -> None:
        db = await asyncpg.connect(server.url)
        await db.execute("CREATE TABLE t (a int); INSERT INTO t SELECT generate_series(1, 120)")
        async with db.transaction():
            assert [row["a"] async for row in db.cursor("SELECT a FROM t ORDER BY a")] == list(range(1, 121))
        lookup = "SELECT * FROM t WHERE a = ANY($1)"
        assert [dict(row) for row in await db.fetch(lookup, [7, 500])] == [{"a": 7}]
        await db.execute("ALTER TABLE t ADD b text DEFAULT 'x'")
        assert [dict(row) for row in await db.fetch(lookup, [7, 500])] == [{"a": 7, "b": "x"}]
        await db.close()

    asyncio.run(client())


def test_a_timeout_cancels_a_wait(server: Server) -> None:
    async def client() -> None:
        db = await asyncpg.connect(server.url)
        await db.execute("CREATE TOPIC t (a int)")
        with pytest.raises(TimeoutError):
            await db.fetch("SELECT a FROM t AT LATEST WAIT '1 hour'", timeout=1)
        assert await db.fetchval("SELECT count(*) FROM t") == 0
        await db.close()

    asyncio.run(client())
