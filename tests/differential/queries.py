"""Random queries. None has an answer that depends on the order in which rows are visited: whatever picks among rows
sorts them by all that it shows, and values that are compared are first given the one look that their equals have."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from expressions import Expressions, Scope
from topics import EMPTY, SMALL_TABLES
from tree import Node, Part, listed, optional, sql
from values import TAME

Columns = Sequence[Node]
Relation = tuple[Node, list[Node]]

ONE_LOOK = {"numeric": ("round(", ", 2)"), "float8": ("(", " + 0)"), "interval": ("justify_interval(", ")")}
COMMON = ["int4"] * 5 + ["int8", "numeric", "text"] * 2 + list(TAME)
COMPARISONS = ["=", "=", "<>", "<", ">="]

# By the type of their result: each one's name and the type of its argument.
AGGREGATES = {
    "int4": "min int4, max int4, bit_or int4, bit_and int4",
    "int2": "min int2, max int2",
    "int8": "count int4, count text, count numeric, sum int4, sum int2, max int8",
    "numeric": "sum int8, sum numeric, avg int4, avg numeric, min numeric, stddev int4, var_pop numeric, variance int8",
    "float8": "sum float8, max float8",
    "text": "min text, max text",
    "bool": "bool_and bool, bool_or bool, every bool",
    "date": "min date, max date",
    "timestamptz": "min timestamptz, max timestamptz",
    "interval": "sum interval, max interval, avg interval",
}
GATHERERS = {"text": ("string_agg", "text"), "int4[]": ("array_agg", "int4"), "jsonb": ("jsonb_agg", "text")}


class Queries:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions, self.random, self.chance = expressions, expressions.random, expressions.chance
        self.numbers = itertools.count(1)
        # The WITH queries in reach, with their columns' types.
        self.named: list[tuple[str, list[str]]] = []

    def types(self, most: int = 3) -> list[str]:
        return self.random.choices(COMMON, k=self.random.randint(1, most))

    def maybe(self, odds: float, make: Callable[[], Node]) -> Part:
        return optional(make()) if self.chance(odds) else ""

    def value(self, kind: str, columns: Columns, depth: int = 0) -> Node:
        """With subqueries down to `depth`."""

        def special(kind: str) -> Node | None:
            odds = 0.25 if kind == "bool" else 0.08
            return self.subquery(kind, columns, depth - 1) if depth > 0 and self.chance(odds) else None

        size = self.random.choice([1, 1, 2] if kind == "bool" else [0, 0, 1, 2])
        return self.expressions.make(kind, Scope(columns, special), size)

    def one_look(self, value: Node) -> Node:
        before, after = ONE_LOOK.get(value.kind, ("", ""))
        return sql(before, value, after)

    def key(self, columns: Columns, depth: int = 0) -> Node:
        """Not a constant, which ORDER BY and GROUP BY would take for a position."""
        column = self.random.choice(columns)
        if self.chance(0.75):
            return column
        other = self.one_look(self.value(column.kind, columns, depth))
        return Node(("coalesce(", other, ", ", column, ")"), column.kind, (column,))

    def sorted_by(self, keys: Sequence[Part]) -> Node:
        ways = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
        return sql(" ORDER BY ", listed(sql(key, optional(self.random.choice(ways))) for key in keys))

    def subquery(self, kind: str, outer: Columns, depth: int) -> Node:
        node, roll = self.expressions.node, self.random.random()
        if kind == "bool" and roll < 0.3:
            return node(
                kind, self.random.choice(["(", "(NOT "]), "EXISTS (", self.query(self.types(1), outer, depth), "))"
            )
        if kind == "bool" and roll < 0.9:
            types = self.types(self.random.choice([1, 1, 2]))
            quantified = f"{self.random.choice(COMPARISONS)} {self.random.choice(['ANY', 'ALL'])}"
            test = self.random.choice(["IN", "NOT IN", quantified])
            left = listed(self.value(each, outer) for each in types)
            return node(kind, "((", left, f") {test} (", self.query(types, outer, depth), "))")
        if kind == "int4[]":
            return node(kind, "ARRAY(", self.body(["int4"], outer, depth), self.sorted_by(["1"]), ")")
        if self.chance(0.6):
            source, columns = self.source(outer, depth)
            where = self.where(columns, outer, depth)
            return node(kind, "(SELECT ", self.aggregate(kind, columns), " FROM ", source, where, ")")
        return node(kind, "(", self.body([kind], outer, depth), self.sorted_by(["1"]), " LIMIT 1)")

    def aggregate(self, kind: str, columns: Columns, over: Part = "") -> Node:
        node, distinct = self.expressions.node, "" if over else self.maybe(0.2, lambda: sql("DISTINCT "))
        rest = sql(self.maybe(0.2, lambda: sql(" FILTER (WHERE ", self.condition(columns, columns, 0), ")")), over)

        def argument(kind: str) -> Node:
            return self.one_look(self.value(kind, columns))

        if kind == "int8" and self.chance(0.4):
            return node(kind, "count(*)", rest)
        if not over and kind in GATHERERS and (kind not in AGGREGATES or self.chance(0.5)):
            name, value = GATHERERS[kind][0], argument(GATHERERS[kind][1])
            value, separator = sql("coalesce(", value, ")"), ", ','" if kind == "text" else ""
            return node(kind, f"{name}(", distinct, value, separator, self.sorted_by([value]), ")", rest)
        if not over and self.chance(0.15):
            names = [
                "mode()",
                "percentile_disc(0.4)",
                *["percentile_cont(0.25)"] * 2 * (kind in ("float8", "interval")),
            ]
            order = self.sorted_by([sql("coalesce(", argument(kind), ")")])
            return node(kind, self.random.choice(names), " WITHIN GROUP (", order, ")", rest)
        if kind not in AGGREGATES:
            return self.value(kind, [])
        name, takes = self.random.choice(AGGREGATES[kind].split(", ")).split()
        return node(kind, f"{name}(", distinct, argument(takes), ")", rest)

    def window(self, kind: str, columns: Columns, total: Node) -> Node:
        """`total` orders rows by all the columns, and is the only order in its query that tells peers apart."""
        node, roll = self.expressions.node, self.random.random()

        def frame(unit: str, step: str = "1") -> Node:
            bounds = ["UNBOUNDED PRECEDING", f"{step} PRECEDING", "CURRENT ROW", f"{step} FOLLOWING"]
            first = self.random.randrange(4)
            last = self.random.choice([*bounds, "UNBOUNDED FOLLOWING"][max(first, 1) :])
            exclude = self.maybe(0.05, lambda: sql(" EXCLUDE ", self.random.choice(["CURRENT ROW", "GROUP", "TIES"])))
            return optional(f" {unit} BETWEEN {bounds[first]} AND {last}", exclude)

        if roll < 0.15 and kind in ("int8", "int4"):
            return node(kind, "row_number()" if kind == "int8" else "ntile(3)", " OVER (", total, ")")
        if roll < 0.35:
            value, other = self.value(kind, columns), self.value(kind, columns)
            name, more = self.random.choice([("lag", sql()), ("lead", sql(", 2")), ("lag", sql(", 1, ", other))])
            return node(kind, f"{name}(", value, more, ") OVER (", total, ")")
        if roll < 0.5:
            name, more = self.random.choice([("first_value", sql()), ("last_value", sql()), ("nth_value", sql(", 2"))])
            return node(kind, f"{name}(", self.value(kind, columns), more, ") OVER (", total, frame("ROWS"), ")")
        if roll < 0.6:
            return self.aggregate(kind, columns, sql(" OVER (", total, frame("ROWS"), ")"))
        key, partition = self.key(columns), self.maybe(0.5, lambda: sql("PARTITION BY ", self.key(columns)))
        if roll < 0.75 and kind in ("int8", "float8"):
            name = self.random.choice(["rank", "dense_rank"] if kind == "int8" else ["percent_rank", "cume_dist"])
            ranked = sql(f"{name}() OVER (", partition, self.sorted_by([key]), ")")
            return node(kind, ranked) if kind == "int8" else node(kind, "round(64 * ", ranked, ")")
        steps = dict.fromkeys(["int2", "int4", "int8", "numeric", "float8"], "1")
        steps |= dict.fromkeys(["date", "timestamptz", "interval"], "interval '1 day'")
        framed = frame("RANGE", steps[key.kind]) if key.kind in steps and self.chance(0.6) else frame("GROUPS")
        order = self.maybe(0.7, lambda: sql(self.sorted_by([key]), framed if self.chance(0.6) else ""))
        return self.aggregate(kind, columns, sql(" OVER (", partition, order, ")"))

    def relation(self, before: Columns, outer: Columns, depth: int) -> Relation:
        """It may refer to the columns `before` it, and is then LATERAL."""
        alias, roll, types = f"r{next(self.numbers)}", self.random.random(), self.types()
        if self.named and roll < 0.5:
            name, types = self.random.choice(self.named)
            source = sql(name)
        elif depth > 0 and roll < 0.3:
            is_lateral = bool(before) and self.chance(0.5)
            query = self.query(types, [*outer, *before] if is_lateral else outer, depth - 1)
            source = sql("LATERAL (" if is_lateral else "(", query, ")")
        elif roll > 0.88:
            form, *types = self.random.choice(
                [
                    ("generate_series(1, {int4} % 4)", "int4"),
                    ("unnest({int4[]})", "int4"),
                    ("unnest({int4[]}) WITH ORDINALITY", "int4", "int8"),
                    ("unnest({int4[]}, string_to_array({text}, NULL))", "int4", "text"),
                    ("jsonb_each(jsonb_build_object('a', {int4}, 'b', {text}))", "text", "jsonb"),
                ]
            )
            source = sql(*self.expressions.fill(form, "", Scope([*before, *outer]), 1).parts)
        else:
            table = EMPTY if self.chance(0.04) else self.random.choice(SMALL_TABLES)
            return sql(f"{table.name} {alias}"), table.columns_of(alias)
        columns = [Node((f"{alias}.c{index}",), kind) for index, kind in enumerate(types)]
        return sql(source, f" {alias} ({', '.join(f'c{index}' for index in range(len(types)))})"), columns

    def condition(self, left: Columns, right: Columns, depth: int, *, is_equality: bool = False) -> Node:
        pairs = [(a, b) for a in left for b in right if a.kind == b.kind and a is not b]
        if not pairs or not is_equality and self.chance(0.3):
            return sql("true") if is_equality else self.value("bool", [*left, *right], depth)
        a, b = self.random.choice(pairs)
        test = "=" if is_equality else self.random.choice([*COMPARISONS, "=", "=", "IS NOT DISTINCT FROM"])
        glue = " AND " if is_equality or self.chance(0.7) else " OR "
        more = self.maybe(0.3, lambda: sql(glue, self.value("bool", [*left, *right], depth)))
        return Node(("(", a, f" {test} ", b, more, ")"), "bool", ("true",))

    def source(self, outer: Columns, depth: int) -> Relation:
        source, columns = self.relation([], outer, depth)
        for index in range(self.random.choice([0, 0, 0, 1, 1, 2] if depth > 0 else [0, 0, 0, 1])):
            kind = self.random.choice(["INNER", "LEFT", "LEFT", "RIGHT", "FULL", "CROSS"])
            right, more = self.relation([] if kind in ("RIGHT", "FULL") else columns, outer, depth)
            on = sql(" ON ", self.condition(columns, more, depth // 2, is_equality=kind == "FULL"))
            merged = []
            if index == 0 and len(columns) == len(more) == len(EMPTY.columns) and self.chance(0.25):
                on, merged = sql(" USING (k)"), [] if kind == "CROSS" else [Node(("k",), "int4")]
            joined = (source, f" {kind} JOIN ", right, "" if kind == "CROSS" else on)
            source, columns = Node(joined, simpler=(source, right)), [*columns, *more]
            if merged:
                # An inner query's tables would hide the bare name, so this one has none.
                return source, columns + merged * 3 * (depth <= 0)
        return source, columns

    def where(self, columns: Columns, outer: Columns, depth: int) -> Part:
        if outer and self.chance(0.75):
            return optional(" WHERE ", self.condition(columns, outer, depth))
        return self.maybe(0.35, lambda: sql(" WHERE ", self.value("bool", columns, depth)))

    def grouping(self, columns: Columns, depth: int) -> tuple[Part, Scope]:
        keys = [self.key(columns, depth // 2) for _ in range(self.random.choice([0, 1, 1, 2]))]
        has_sets, clause = bool(keys) and self.chance(0.3), listed(keys)
        if has_sets:
            sets = listed(sql("(", listed(key for key in keys if self.chance(0.5)), ")") for _ in range(2))
            name, inner = self.random.choice([("ROLLUP", clause), ("CUBE", clause), ("GROUPING SETS", sets)])
            inner = sql("(", clause, "), ", sets) if inner is sets else inner
            clause = Node((f"{name} (", inner, ")"), simpler=(clause,))
        plain = [key for key in keys if key in columns]

        def special(kind: str) -> Node | None:
            if has_sets and kind == "int4" and self.chance(0.3):
                return self.expressions.node(kind, "GROUPING(", listed(keys), ")")
            if depth > 0 and self.chance(0.05):
                return self.subquery(kind, plain, depth - 1)
            return self.aggregate(kind, columns) if kind != "bool" and self.chance(0.5) or self.chance(0.1) else None

        scope = Scope(keys, special)
        having = self.maybe(0.3, lambda: sql(" HAVING ", self.expressions.make("bool", scope, 1)))
        return sql(" GROUP BY ", clause if keys else "()", having), scope

    def select(self, types: list[str], outer: Columns, depth: int, *, is_raw: bool = False) -> Node:
        """If raw, nothing will compare its values, so they keep their own looks."""
        source, columns = self.source(outer, depth)
        where, roll, make = self.where(columns, outer, depth), self.random.random(), self.expressions.make
        grouping: Part = ""
        if roll < 0.3:
            grouping, scope = self.grouping(columns, depth)
            values = [make(kind, scope, self.random.choice([0, 0, 1])) for kind in types]
        elif roll < 0.47:
            shown = self.random.sample(columns, min(len(columns), 4))
            total = sql(self.maybe(0.5, lambda: sql("PARTITION BY ", self.key(shown))), self.sorted_by(shown))
            if self.chance(0.2):
                total, grouping = sql("w"), sql(" WINDOW w AS (", total, ")")
            scope = Scope(shown, lambda kind: self.window(kind, shown, total) if self.chance(0.6) else None)
            values = [make(kind, scope, self.random.choice([0, 0, 1])) for kind in types]
        else:
            values = [self.value(kind, [*columns, *columns, *outer], depth) for kind in types]
            for index in (index for index, kind in enumerate(types) if kind == "int4" and self.chance(0.08)):
                form = self.random.choice(["unnest({int4[]})", "generate_series(0, {int4} % 3)"])
                values[index] = replace(self.expressions.fill(form, "int4", Scope(columns), 1), kind="")
        distinct = self.maybe(0.15, lambda: sql("DISTINCT "))
        items = [sql(value) if is_raw and not distinct else self.one_look(value) for value in values]
        items = [sql(item, self.maybe(0.2, lambda: sql(f" AS x{next(self.numbers)}"))) for item in items]
        shown_items = sql(items[0], *(optional(", ", item) for item in items[1:]))
        return sql("SELECT ", distinct, shown_items, " FROM ", source, where, grouping)

    def body(self, types: list[str], outer: Columns, depth: int) -> Node:
        roll = self.random.random()
        if roll < 0.05:
            rows = (listed(self.one_look(self.value(kind, outer)) for kind in types) for _ in range(3))
            return sql("VALUES ", listed(sql("(", row, ")") for row in rows))
        if roll < 0.2 and depth > 0:
            left, right = (self.query(types, outer, depth - 1) for _ in range(2))
            word = self.random.choice(["UNION", "UNION", "INTERSECT", "EXCEPT"]) + self.random.choice(["", " ALL"])
            return Node(("(", left, f") {word} (", right, ")"), simpler=(sql("(", left, ")"), sql("(", right, ")")))
        return self.select(types, outer, depth)

    def recursion(self, name: str) -> Node:
        table, word = self.random.choice(SMALL_TABLES).name, self.random.choice(["UNION", "UNION ALL"])
        first = self.random.choice(["SELECT 0, 1", f"SELECT 0, i FROM {table}", "VALUES (1, 2), (1, 2), (0, NULL)"])
        steps = [f"c0 + 1, c1 * 2 FROM {name}", f"c0 + 1, t.k FROM {name} JOIN {table} t ON t.i = c1"]
        steps += [f"c0 + 1, (SELECT max(k) FROM {table} WHERE i <> c1) FROM {name}"]
        steps += [f"(c0 + 1) % 3, c1 FROM {name}"] * (word == "UNION")
        return sql(f"RECURSIVE {name} (c0, c1) AS ({first} {word} SELECT {self.random.choice(steps)} WHERE c0 < 3)")

    def query(self, types: list[str], outer: Columns, depth: int) -> Node:
        return self.ordered_query(types, outer, depth, 0.15)[0]

    def ordered_query(self, types: list[str], outer: Columns, depth: int, odds: float) -> tuple[Node, bool]:
        """Sorted by all its columns with these odds, and whether it is."""
        head, reach = sql(), len(self.named)
        if depth > 0 and self.chance(0.15):
            name, columns = f"w{next(self.numbers)}", self.types()
            if self.chance(0.3):
                columns, definition = ["int4", "int4"], self.recursion(name)
            else:
                way = self.random.choice(["", "", "MATERIALIZED ", "NOT MATERIALIZED "])
                definition = sql(f"{name} AS {way}(", self.query(columns, outer, depth - 1), ")")
            head = optional("WITH ", definition, " ")
            self.named.append((name, columns))
        is_sorted = self.chance(odds)
        if is_sorted:
            places = [str(place + 1) for place in range(len(types))]
            limits = [" LIMIT 3", " LIMIT 1", " LIMIT 2 OFFSET 1", " OFFSET 2", " FETCH FIRST 2 ROWS ONLY", " LIMIT 0"]
            limit = self.maybe(0.6, lambda: sql(self.random.choice([*limits, " LIMIT NULL", " LIMIT 1 + 1"])))
            body = self.body(types, outer, depth)
            if body.parts[0] == "SELECT " and not body.parts[1] and self.chance(0.25):
                body = sql("SELECT ", optional("DISTINCT ON (1) "), *body.parts[2:])
            else:
                self.random.shuffle(places)
            query = sql(head, body, self.sorted_by(places), limit)
        else:
            query = sql(head, self.body(types, outer, depth))
        del self.named[reach:]
        return query, is_sorted
