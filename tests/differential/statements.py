"""Random statements about keyed tables. None has an outcome that depends on the order in which rows are visited."""

import random
from collections.abc import Callable
from dataclasses import dataclass

# Each table's key, and the values that each of its columns takes.
KEYS: dict[str, dict[str, list[object]]] = {
    "one": {"id": list(range(-1, 12))},
    "two": {"region": ["a", "b", "", "é"], "id": [1, 2, 3]},
    "words": {"word": ["x", "y", "z", "xy", "x ", "long", "longer"]},
}
DEFINITIONS = {
    "one": "id int PRIMARY KEY",
    "two": "region text, id bigint, PRIMARY KEY (region, id)",
    "words": "word varchar(4) UNIQUE NOT NULL",
}
COLUMNS = "n int NOT NULL DEFAULT 7 CHECK (n < 1000), note text, price numeric(6,2)"
EVENTS = "CREATE TABLE events (id int, amount int)"


@dataclass
class Statement:
    sql: str
    params: list[object]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.params: list[object] = []
        self.savepoints = 0

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def one_of(self, makers: list[Callable[[], str]]) -> str:
        return self.random.choice(makers)()

    def value(self, choices: list[object]) -> str:
        value = self.random.choice(choices)
        if value is None:
            return "NULL"
        if self.chance(0.4):
            self.params.append(value)
            return f"%(p{len(self.params) - 1})s"
        return f"'{value}'" if isinstance(value, str) else f"({value})"

    def small(self) -> str:
        return self.value(list(range(-5, 30)))

    def key_condition(self, table: str, name: str) -> str:
        def part(column: str, choices: list[object]) -> str:
            if self.chance(0.3):
                return f"{name}.{column} IN ({', '.join(self.value([*choices, None]) for _ in range(3))})"
            return f"{name}.{column} = {self.value(choices)}"

        return " AND ".join(part(column, choices) for column, choices in KEYS[table].items())

    def other_condition(self, name: str) -> str:
        return self.one_of(
            [
                lambda: f"{name}.n > {self.small()}",
                lambda: f"{name}.n %% 2 = 0",
                lambda: f"{name}.note IS NULL",
                lambda: f"({name}.note = {self.value(['p', 'q'])} OR {name}.price < 5)",
                lambda: f"{name}.n BETWEEN {self.small()} AND 500",
            ]
        )

    def condition(self, table: str, name: str) -> str:
        kind = self.random.randrange(10)
        if kind < 6:
            return self.key_condition(table, name) + (f" AND {self.other_condition(name)}" if kind < 2 else "")
        if kind == 6:
            return f"{name}.n IN (SELECT amount FROM events)"
        return self.other_condition(name)

    def assignments(self, name: str, other: str | None) -> str:
        """Only `n` can fail, and in one way, so that no error hides another."""
        numbers = [
            lambda: f"{name}.n + {self.small()}",
            lambda: f"{name}.n * 9",
            lambda: "DEFAULT",
            lambda: self.value([1, 2, 3, 1000, None]),
            lambda: f"{name}.n / 2 - 1",
            *[lambda: f"{name}.n + {other}"] * (3 if other else 0),
        ]
        notes = [lambda: self.value(["p", "q", None]), lambda: f"left({name}.note, 3) || '!'", lambda: f"{name}.n"]
        prices = [lambda: self.value([1, 2.5, 1.005, None]), lambda: f"coalesce({name}.price, 0) / 2 + 1.25"]
        columns = self.random.sample([("n", numbers), ("note", notes), ("price", prices)], self.random.randint(1, 3))
        pairs = [(column, self.one_of(choices)) for column, choices in columns]
        if len(pairs) > 1 and self.chance(0.2):
            return f"({', '.join(column for column, _ in pairs)}) = ({', '.join(value for _, value in pairs)})"
        return ", ".join(f"{column} = {value}" for column, value in pairs)

    def returning(self, name: str, *more: str) -> str:
        lists = ["*", f"{name}.n", f"{name}.n + 1 AS next, note", f"upper(note), {name}.*", *more]
        return f" RETURNING {self.random.choice(lists)}" if self.chance(0.5) else ""

    def insert(self, table: str) -> str:
        key = ", ".join(KEYS[table])

        def row() -> str:
            parts = [self.value([None] if self.chance(0.02) else choices[:-1]) for choices in KEYS[table].values()]
            number = self.value([2000, None]) if self.chance(0.06) else "DEFAULT" if self.chance(0.2) else self.small()
            return f"({', '.join(parts)}, {number}, {self.value(['p', 'q', None])})"

        if table == "one" and self.chance(0.15):
            source = "SELECT id, sum(amount), 'sum' FROM events GROUP BY 1 ORDER BY 1"
        elif table == "words" and self.chance(0.05):
            source = "VALUES ('longer', 1, NULL)"
        else:
            source = f"VALUES {', '.join(row() for _ in range(self.random.choice([1, 1, 2, 4])))}"
        conflict = self.one_of(
            [
                lambda: "",
                lambda: " ON CONFLICT DO NOTHING",
                lambda: f" ON CONFLICT ({key}) DO NOTHING",
                lambda: f" ON CONFLICT ({key}) DO UPDATE SET {self.assignments('t', 'excluded.n')}",
                lambda: (
                    f" ON CONFLICT ({key}) DO UPDATE SET {self.assignments('t', 'excluded.n')} WHERE "
                    + self.random.choice(["t.n < excluded.n", self.other_condition("t")])
                ),
            ]
        )
        return f"INSERT INTO {table} AS t ({key}, n, note) {source}{conflict}{self.returning('t')}"

    def update(self, table: str) -> str:
        totals = "(SELECT id, sum(amount)::int AS amount FROM events GROUP BY 1) e"
        if "id" in KEYS[table] and self.chance(0.2):
            change = f"{self.assignments('t', 'e.amount')} FROM {totals} WHERE t.id = e.id"
            return f"UPDATE {table} t SET {change}{self.returning('t', 'e.amount, t.n')}"
        if "id" in KEYS[table] and self.chance(0.1):
            return f"UPDATE {table} t SET n = t.n + 1 FROM events e WHERE t.id = e.id RETURNING t.*"
        if self.chance(0.15):
            column, choices = self.random.choice(list(KEYS[table].items()))
            change = f"{column} = {self.value(choices[:-1])} WHERE {self.key_condition(table, 't')}"
            return f"UPDATE {table} t SET {change}{self.returning('t')}"
        where = f" WHERE {self.condition(table, 't')}" if self.chance(0.9) else ""
        return f"UPDATE {table} t SET {self.assignments('t', None)}{where}{self.returning('t')}"

    def delete(self, table: str) -> str:
        if "id" in KEYS[table] and self.chance(0.2):
            return f"DELETE FROM {table} t USING events e WHERE t.id = e.id AND e.amount > {self.small()} RETURNING t.*"
        where = f" WHERE {self.condition(table, 't')}" if self.chance(0.95) else ""
        return f"DELETE FROM {table} t{where}{self.returning('t')}"

    def select(self, table: str) -> str:
        order = f" ORDER BY {', '.join(KEYS[table])} LIMIT 2 OFFSET {self.random.randrange(2)}"
        ending = self.random.choice(["", "", " FOR UPDATE", f"{order} FOR UPDATE SKIP LOCKED", order])
        if self.chance(0.15):
            return f"SELECT count(*), sum(t.n) FROM {table} t JOIN events e ON t.n = e.amount"
        columns = self.random.choice(["*", "n, note", "n * 2"])
        return f"SELECT {columns} FROM {table} t WHERE {self.condition(table, 't')}{ending}"

    def control(self, in_block: bool) -> str:
        if not in_block:
            self.savepoints = 0
            return "BEGIN"
        if self.chance(0.35):
            self.savepoints += 1
            return f"SAVEPOINT s{self.savepoints}"
        if self.savepoints and self.chance(0.6):
            return f"{self.random.choice(['ROLLBACK TO'] * 3 + ['RELEASE'])} s{self.random.randint(1, self.savepoints)}"
        return self.random.choice(["COMMIT", "COMMIT", "ROLLBACK"])

    def next(self, in_block: bool, has_failed: bool) -> Statement:
        self.params, table, kind = [], self.random.choice(list(KEYS)), self.random.randrange(100)
        if kind < 18 or (has_failed and kind < 85):
            sql = self.control(in_block)
        elif kind < 22:
            sql = f"INSERT INTO events VALUES ({self.value(list(range(12)))}, {self.small()})"
        elif kind < 23:
            sql = f"TRUNCATE {table}"
        else:
            sql = self.random.choice([self.insert] * 3 + [self.update] * 3 + [self.delete] + [self.select] * 2)(table)
        return Statement(sql, self.params)
