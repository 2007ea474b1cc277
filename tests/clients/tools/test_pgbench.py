"""pgbench loads topics, gives them primary keys, and runs its default script."""

from programs import run
from servers import POSTGRES_BIN, Server

CLIENTS, TRANSACTIONS = 4, 25


def test_the_balances_add_up_in_each_protocol(server: Server) -> None:
    pgbench = POSTGRES_BIN / "pgbench"
    run(pgbench, "-i", server.url)
    assert server.sql("SELECT count(*), min(aid), max(aid) FROM pgbench_accounts") == [(100_000, 1, 100_000)]

    total, done = 0, CLIENTS * TRANSACTIONS
    for protocol in ("simple", "extended", "prepared"):
        report = run(pgbench, "-M", protocol, f"-c{CLIENTS}", f"-t{TRANSACTIONS}", server.url)
        assert f"actually processed: {done}/{done}" in report
        # Each run empties the history first.
        ((count, moved),) = server.sql("SELECT count(*), sum(delta) FROM pgbench_history")
        assert count == done
        total += moved
        for table in ("accounts", "tellers", "branches"):
            assert server.sql(f"SELECT sum({table[0]}balance) FROM pgbench_{table}") == [(total,)], (protocol, table)

    # Over the keyed tables of the first time.
    run(pgbench, "-i", "-I", "dtGvp", server.url)
    assert server.sql("SELECT count(*), sum(abs(abalance)) FROM pgbench_accounts") == [(100_000, 0)]
