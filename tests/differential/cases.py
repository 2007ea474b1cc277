"""The statement that a seed and a number stand for."""

import random
from dataclasses import dataclass

import forms
from expressions import Expressions, Scope
from forms import Forms
from queries import Queries
from topics import WIDE_TABLES
from tree import Node, optional, sql
from values import EDGES, TAME, ZONES

STATISTICS = [f"{name}({{float8}})" for name in ("avg", "stddev", "stddev_pop", "var_samp", "var_pop")] + [
    f"{name}({{float8}}, {{int4}})" for name in ("covar_pop", "covar_samp", "regr_count", "regr_avgx", "regr_sxy")
]
# For every type and its edge values.
AGGREGATES = ["min({T})", "max({T})", "count(DISTINCT {T})", "sum({int8})", "avg({int8})", "sum({numeric})"] + [
    "avg({numeric})",
    "stddev({numeric})",
    "avg({int2})",
    "sum({interval})",
    "bit_xor({int8})",
]
# Of equal values that look different, such as 0 and -0, `min` may give any.
ONE_LOOK = [kind for kind in EDGES if kind not in ("float4", "float8", "numeric", "interval")]


@dataclass(frozen=True)
class Case:
    statement: Node
    zone: str
    is_binary: bool
    is_sorted: bool = False
    # The last bits of its floats depend on the order of a sum, or on the C library.
    is_inexact: bool = False
    # For a lone expression: what follows it, so that a part of it can be run alone.
    source: Node | None = None

    def __str__(self) -> str:
        return f"{self.statement}  -- in {self.zone}{', binary' * self.is_binary}"


def make(seed: int, number: int, all_forms: Forms) -> Case:
    source = random.Random(f"{seed}/{number}")
    zone, is_binary, roll = source.choice(ZONES), source.random() < 0.1, source.random()
    if roll < 0.6:
        wild, table = Expressions(source, all_forms, EDGES), source.choice([None, *WIDE_TABLES])
        scope, rest = (Scope(table.columns_of("w")), optional(f" FROM {table.name} w")) if table else (Scope(), sql())
        depth = source.choice([1, 1, 2, 2, 3])
        if roll < 0.005:
            value = wild.fill(source.choice(forms.INEXACT), "", scope, depth)
        elif roll < 0.03 and table:
            value, is_binary = wild.fill(source.choice(AGGREGATES), "", scope, 1, source.choice(ONE_LOOK)), False
        elif roll < 0.1:
            value = wild.cast(wild.any_type(), scope, depth)
        else:
            value = wild.of_any_form(scope, depth)
        inner = tuple(node for node in value.nodes() if node.kind and node is not value)
        statement = sql("SELECT ", Node((value,), simpler=inner), rest)
        return Case(statement, zone, is_binary, is_inexact=roll < 0.005, source=rest)
    queries = Queries(Expressions(source, forms.parse(forms.TAME), TAME))
    types, depth = queries.types(4), source.choice([0, 1, 1, 2])
    if roll < 0.61:
        relation, columns = queries.source([], depth)
        value = queries.expressions.fill(source.choice(STATISTICS), "", Scope(columns), 1)
        return Case(sql("SELECT ", value, " FROM ", relation), zone, False, is_inexact=True)
    if roll < 0.75:
        return Case(queries.select(types, [], depth, is_raw=True), zone, is_binary)
    statement, is_sorted = queries.ordered_query(types, [], depth, 0.5)
    return Case(statement, zone, is_binary, is_sorted)
