"""Running a statement on both servers, and saying how the answers compare."""

import math
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum

import psycopg
from cases import Case
from psycopg.pq import ConnStatus, DiagnosticField
from servers import Server
from tree import Node, sql

FLOAT4, FLOAT8 = 700, 701
BARE_AGGREGATE = re.compile(r"SELECT (sum|avg|stddev)\(w\.c_numeric\)")
Row = tuple[bytes | None, ...]


class Verdict(Enum):
    SAME = "the same rows"
    SAME_ERROR = "the same SQLSTATE"
    ROW_ORDER = "the same rows in another order, with no ORDER BY"
    LAST_BITS = "the same but for the last bits of a float sum or a C library function"
    TRAILING_ZEROS = "the same but for trailing zeros, in an aggregate of a stored bare numeric"
    WHICH_ERROR = "another of the statement's errors"
    NOT_NEEDED = "an error on one side, in a part that the answer does not need"
    NO_ORACLE = "refused by Postgres, as unsupported or for a parameter whose type it cannot infer"
    REFUSED = "refused with 0A000"
    DIFFERENT = "different"


@dataclass
class Answer:
    state: str = ""
    columns: list[tuple[bytes | None, int]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    message: str = field(default="", compare=False)

    def unordered(self) -> "Answer":
        return replace(self, rows=sorted(self.rows, key=repr))

    def __str__(self) -> str:
        return f"{self.state} {self.message}" if self.state else f"{self.columns} {self.rows}"[:600]


class Client:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.connect()

    def connect(self) -> None:
        self.connection, self.zone = self.server.connect(), ""
        self.connection.execute("SET statement_timeout = '20s'")

    def run(self, case: Case) -> Answer:
        if self.connection.pgconn.status == ConnStatus.BAD:
            self.connect()
        if case.zone != self.zone:
            self.connection.execute(f"SET TimeZone = '{case.zone}'".encode())
            self.zone = case.zone
        (text, parameters), wire = case.statement.render(), self.connection.pgconn
        if parameters or case.is_binary:
            values = [None if it.value is None else it.value.encode() for it in parameters]
            oids = [oid(it.type) for it in parameters]
            result = wire.exec_params(text.encode(), values, oids, result_format=case.is_binary)
        else:
            result = wire.exec_(text.encode())
        if result.error_message:
            state = result.error_field(DiagnosticField.SQLSTATE) or b"lost"
            return Answer(state.decode(), message=result.error_message.decode().splitlines()[0])
        columns = [(result.fname(at), result.ftype(at)) for at in range(result.nfields)]

        def cell(row: int, at: int) -> bytes | None:
            value = result.get_value(row, at)
            # The sign of a NaN is the processor's choice.
            return b"NaN" if case.is_binary and math.isnan(number(value, columns[at][1], case) or 0) else value

        rows = [tuple(cell(row, at) for at in range(len(columns))) for row in range(result.ntuples)]
        return Answer("", columns, rows)


def oid(name: str) -> int:
    if not name:
        return 0
    info = psycopg.postgres.types[name.removesuffix("[]")]
    return info.array_oid if name.endswith("[]") else info.oid


def number(value: bytes | None, type_oid: int, case: Case) -> float | None:
    if value is None or type_oid not in (FLOAT4, FLOAT8):
        return None
    with suppress(struct.error):
        if case.is_binary:
            return float(struct.unpack(">f" if type_oid == FLOAT4 else ">d", value)[0])
    return float(value)


def trimmed(answer: Answer) -> Answer:
    rows = [tuple(value and re.sub(rb"(\.\d*[1-9])0+$|\.0+$", rb"\1", value) for value in row) for row in answer.rows]
    return replace(answer, rows=rows)


def are_close(got: Answer, expected: Answer, case: Case) -> bool:
    def column(answer: Answer) -> list[float | None]:
        numbers = [number(row[0], FLOAT8, case) for row in answer.rows]
        return sorted(numbers, key=lambda it: (it is None, math.isnan(it or 0), it))

    def is_close(a: float | None, b: float | None) -> bool:
        return (
            repr(a) == repr(b) or a is not None and b is not None and math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-12)
        )

    is_alike = got.columns == expected.columns and len(got.rows) == len(expected.rows) and got.columns[0][1] == FLOAT8
    return is_alike and all(map(is_close, column(got), column(expected)))


@dataclass
class Judge:
    ours: Client
    theirs: Client

    def errors_of_parts(self, case: Case, *, skips_guarded: bool) -> set[str]:
        """Of the expressions inside the statement's own, those that fail alone, and alike on both servers."""
        if case.source is None:
            return set()
        parts = [node for node in case.statement.nodes() if node.kind]
        guards = [node for node in parts if skips_guarded and str(node.parts[0]).startswith(("CASE", "coalesce"))]
        guarded = {inner for guard in guards for inner in guard.nodes() if inner is not guard}
        alone = [
            replace(case, statement=sql("SELECT ", part, case.source)) for part in parts[1:] if part not in guarded
        ]
        states = ((self.ours.run(each).state, self.theirs.run(each).state) for each in alone)
        return {ours for ours, theirs in states if ours == theirs}

    def errors_of_rows(self, case: Case) -> set[str]:
        """Those that Postgres gives for each row of the table alone."""
        if case.source is None or not (source := str(case.source)):
            return set()
        rows = (f" FROM (SELECT * FROM {source.split()[1]} LIMIT 1 OFFSET {row}) w" for row in range(3))
        return {self.theirs.run(replace(case, statement=case.statement.swap(case.source, row))).state for row in rows}

    def compare(self, case: Case) -> tuple[Verdict, Answer, Answer]:
        got, expected = self.ours.run(case), self.theirs.run(case)
        return self.verdict(case, got, expected), got, expected

    def verdict(self, case: Case, got: Answer, expected: Answer) -> Verdict:
        if got == expected:
            return Verdict.SAME_ERROR if got.state else Verdict.SAME
        if "0A000" in (got.state, expected.state) or expected.state == "42P18" and case.statement.render()[1]:
            return Verdict.REFUSED if got.state == "0A000" else Verdict.NO_ORACLE
        if got.state and expected.state:
            others = self.errors_of_parts(case, skips_guarded=False) | self.errors_of_rows(case) - {expected.state}
            return Verdict.WHICH_ERROR if others & {got.state, expected.state} else Verdict.DIFFERENT
        if state := got.state or expected.state:
            # Postgres may evaluate a constant in a branch that is not taken, but no answer may be lost to one here.
            is_spare = state.startswith("22") and state in self.errors_of_parts(case, skips_guarded=bool(got.state))
            return Verdict.NOT_NEEDED if is_spare else Verdict.DIFFERENT
        if not case.is_sorted and got.unordered() == expected.unordered():
            return Verdict.ROW_ORDER
        if BARE_AGGREGATE.match(str(case.statement)) and trimmed(got) == trimmed(expected):
            return Verdict.TRAILING_ZEROS
        return Verdict.LAST_BITS if case.is_inexact and are_close(got, expected, case) else Verdict.DIFFERENT

    def shrink(self, case: Case, most_tries: int) -> Case:
        """A smaller statement that is judged the same, and has the same SQLSTATEs."""

        def outcome(statement: Node) -> tuple[Verdict, str, str]:
            verdict, got, expected = self.compare(replace(case, statement=statement))
            return verdict, got.state, expected.state

        best, wanted, tried = case.statement, outcome(case.statement), set[str]()
        candidates = best.smaller()
        while len(tried) < most_tries and (candidate := next(candidates, None)):
            if (text := str(candidate)) not in tried and len(text) < len(str(best)):
                tried.add(text)
                # Postgres rejects most candidates, and is the quicker to ask.
                is_alike = self.theirs.run(replace(case, statement=candidate)).state == wanted[2]
                if is_alike and outcome(candidate) == wanted:
                    best, candidates = candidate, candidate.smaller()
        return replace(case, statement=best)
