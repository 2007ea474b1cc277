"""Runs the same seeded random DML on Millrace and PostgreSQL. Every statement must give the same command tag, columns
and rows, or the same SQLSTATE."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import psycopg
from both import both_servers
from psycopg.pq import TransactionStatus
from servers import Server
from statements import COLUMNS, DEFINITIONS, EVENTS, Generator, Statement

Connection = psycopg.Connection[tuple[Any, ...]]


def outcome(connection: Connection, statement: Statement) -> tuple[object, ...]:
    try:
        params = {f"p{index}": value for index, value in enumerate(statement.params)}
        cursor = connection.execute(statement.sql.encode(), params)
    except psycopg.Error as error:
        return (error.sqlstate,)
    columns = [(column.name, column.type_code) for column in cursor.description or []]
    return cursor.statusmessage, columns, sorted(map(repr, cursor.fetchall())) if columns else []


def run_seed(seed: int, count: int, ours: Server, theirs: Server, outcomes: Counter[str]) -> None:
    for server in (ours, theirs):
        for table, key in DEFINITIONS.items():
            server.recreate(table, f"{key}, {COLUMNS}", f"partitions = {1 + seed % 3}, tombstone_retention = '0s'")
        server.sql(f"DROP TABLE IF EXISTS events; {EVENTS}")
    generator = Generator(seed)
    with ours.connect() as mine, theirs.connect() as peer:
        # Every other seed prepares each statement, and has its parameters' types inferred.
        mine.prepare_threshold = peer.prepare_threshold = 0 if seed % 2 else None

        def compare(statement: Statement) -> None:
            got, expected = outcome(mine, statement), outcome(peer, statement)
            if got != expected:
                raise SystemExit(f"seed {seed}: {statement}\n  Millrace: {got}\n  Postgres: {expected}")
            outcomes[str(expected[0]).split()[0]] += 1

        for number in range(count):
            status = peer.info.transaction_status
            compare(generator.next(status != TransactionStatus.IDLE, status == TransactionStatus.INERROR))
            if number % 70 == 69:
                ours.sql("CHECKPOINT")
        for sql in ["COMMIT", *(f"SELECT * FROM {table}" for table in DEFINITIONS)]:
            compare(Statement(sql, []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millrace", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 20], metavar=("FIRST", "END"))
    parser.add_argument("--statements", type=int, default=300, help="for each seed")
    options, outcomes = parser.parse_args(), Counter[str]()
    with both_servers(options.millrace) as (ours, theirs):
        for seed in range(*options.seeds):
            run_seed(seed, options.statements, ours, theirs, outcomes)
    print(f"{outcomes.total()} statements agree: {dict(outcomes.most_common())}")


if __name__ == "__main__":
    main()
