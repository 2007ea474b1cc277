"""Sends a file of queries/ to two servers that hold the objects of shop.sql, and compares what they answer.

Each paragraph of a file is one message. Its command tags, column names, types and values must be equal, and each of its
results must have a row, unless a line of it says otherwise:

    -- no rows        its results are empty
    -- equal: a, b    only these columns are compared by type and value, as others hold oids, sizes and the like
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult
from servers import Server

QUERIES = Path(__file__).parent / "queries"
FLOAT8, NUMERIC = 701, 1700


@dataclass
class Answer:
    tag: str | None
    names: list[str]
    types: list[tuple[str, int]]
    rows: list[list[str | None]]


def stock(*servers: Server) -> None:
    for server in servers:
        server.psql(rf"\i {QUERIES / 'shop.sql'}")


def value(result: PGresult, row: int, column: int) -> str | None:
    text = result.get_value(row, column)
    if text is None:
        return None
    # A sum of floats depends on its order, and a bare numeric has a fixed scale in Millrace.
    if result.ftype(column) in (FLOAT8, NUMERIC) and result.fmod(column) == -1:
        return f"{float(text):.14g}"
    return bytes(text).decode()


def ask(db: psycopg.Connection[Any], message: str) -> list[Answer]:
    listed = re.search(r"^-- equal: (.*)", message, re.MULTILINE)
    answers = []
    for cursor in db.execute(message.encode()).results():
        result = cursor.pgresult
        assert result
        names = [column.name for column in cursor.description or []]
        compared = [names.index(name) for name in listed[1].split(", ")] if listed and names else range(len(names))
        types = [(names[column], result.ftype(column)) for column in compared]
        rows = [[value(result, row, column) for column in compared] for row in range(result.ntuples)]
        answers.append(Answer(cursor.statusmessage, names, types, rows))
    return answers


def difference(ours: list[Answer], theirs: list[Answer]) -> str | None:
    for our, their in zip(ours, theirs, strict=True):
        for part, expected in vars(their).items():
            found = getattr(our, part)
            if found != expected:
                if isinstance(found, list) and len(found) == len(expected):
                    found, expected = next(pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1])
                return f"{part}: {found}, where Postgres has {expected}"
    return None


def compare(tool: str, server: Server, postgres: Server) -> None:
    stock(server, postgres)
    faults = []
    with server.connect() as ours, postgres.connect() as theirs:
        for message in (QUERIES / f"{tool}.sql").read_text().split("\n\n"):
            expected = ask(theirs, message)
            assert all(bool(answer.rows) != ("-- no rows" in message) for answer in expected if answer.names), message
            try:
                fault = difference(ask(ours, message), expected)
            except psycopg.Error as error:
                fault = f"{error.sqlstate}: {error}"
            if fault:
                faults.append(f"{message}\n=> {fault}")
    assert not faults, "\n\n".join(faults)
