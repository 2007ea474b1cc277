"""The tables that statements read: some in the log, some in Parquet, and one in both."""

import random
from dataclasses import dataclass

from servers import Server
from tree import Node, quoted
from values import EDGES, TAME

Columns = dict[str, tuple[str, str]]

# Each column's declared type and kind.
SMALL: Columns = {name: (kind, kind) for name, kind in zip("i s l n f t b d z v a j".split(), TAME, strict=True)} | {
    "n": ("numeric(6,2)", "numeric"),
    "k": ("int4", "int4"),
}
WIDE: Columns = {f"c_{kind.replace('[]', 's')}": (kind, kind) for kind in EDGES} | {
    "c_bpchar": ("char(4)", "bpchar"),
    "c_varchar": ("varchar(5)", "varchar"),
    "c_numerics": ("numeric(8,3)[]", "numeric[]"),
    "c_fixed": ("numeric(32,4)", "numeric"),
}


@dataclass(frozen=True)
class Table:
    name: str
    columns: Columns
    parquet_rows: int
    log_rows: int

    def columns_of(self, alias: str) -> list[Node]:
        return [Node((f"{alias}.{name}",), kind) for name, (_, kind) in self.columns.items()]

    def insert(self, source: random.Random, rows: int) -> str:
        def value(declared: str, kind: str) -> str:
            choices = [value for value in (TAME if self.columns is SMALL else EDGES)[kind] if value != "1e40"]
            text = quoted(None if source.random() < 0.15 else source.choice(choices))
            # A stored bare numeric has 18 decimals at most and no trailing zeros, so Postgres is given it that way.
            return f"trim_scale(round({text}::numeric, 18))" if declared == "numeric" else text

        values = (", ".join(value(*column) for column in self.columns.values()) for _ in range(rows))
        return f"INSERT INTO {self.name} VALUES ({'), ('.join(values)})"


SMALL_TABLES = [Table("cold", SMALL, 7, 0), Table("warm", SMALL, 0, 6), Table("mixed", SMALL, 5, 4)]
EMPTY = Table("bare", SMALL, 0, 0)
WIDE_TABLES = [Table("wide_cold", WIDE, 3, 0), Table("wide_warm", WIDE, 0, 3)]


def create(server: Server, seed: int) -> None:
    source, tables = random.Random(seed), [*SMALL_TABLES, EMPTY, *WIDE_TABLES]
    for table in tables:
        columns = ", ".join(f"{name} {declared}" for name, (declared, _) in table.columns.items())
        server.recreate(table.name, columns, f"partitions = {1 + seed % 3}, segment_age = '1 day'")
        if table.parquet_rows:
            server.sql(table.insert(source, table.parquet_rows))
    if server.is_millrace:
        server.sql("CHECKPOINT")
    for table in tables:
        if table.log_rows:
            server.sql(table.insert(source, table.log_rows))
    if server.is_millrace:
        converted = server.sql("SELECT DISTINCT topic FROM sys.segments WHERE format = 'parquet' AND rows > 0")
        assert {name for (name,) in converted} == {table.name for table in tables if table.parquet_rows}, converted
