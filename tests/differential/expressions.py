"""Random expressions of a given type."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from forms import Forms
from tree import Node, Parameter, Part, quoted
from values import CAST_TARGETS, EDGES, FAMILIES, NUMBERS, STRINGS, WORDS


@dataclass(frozen=True)
class Scope:
    """What an expression may use."""

    # Each has its type as its kind.
    columns: Sequence[Node] = ()
    # Makes a subquery, an aggregate or the like, if there is one of that type.
    special: Callable[[str], Node | None] = lambda _: None


class Expressions:
    def __init__(self, source: random.Random, forms: Forms, values: dict[str, list[str]]) -> None:
        self.random, self.forms, self.values = source, forms, values
        self.is_wild = values is EDGES
        self.parameter_odds = source.choice([0, 0, 0, 0.3])

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def any_type(self) -> str:
        return self.random.choice(list(self.values))

    def node(self, kind: str, *parts: Part) -> Node:
        return Node(parts, kind, (f"{quoted(self.values[kind][0])}::{kind}",) if kind in self.values else ())

    def literal(self, kind: str, choices: list[str] | None = None, *, may_be_untyped: bool = False) -> Node:
        value = None if self.chance(0.05) else self.random.choice(choices or self.values[kind])
        text, is_untyped = quoted(value), may_be_untyped and self.chance(0.6 if kind == "text" else 0.1)
        if self.chance(self.parameter_odds):
            if is_untyped or self.chance(0.5):
                return Node((Parameter(value, "" if is_untyped else kind),), kind, (f"{text}::{kind}", text))
            return Node((Parameter(value, ""), f"::{kind}"), kind, (f"{text}::{kind}",))
        if is_untyped:
            return Node((text,), kind)
        if value and (kind == "int4" or kind == "numeric" and not value.lstrip("-").isdigit()):
            return Node((f"({value})" if value.startswith("-") else value,), kind)
        if value and kind == "bool":
            return Node(("true" if value == "t" else "false",), kind)
        return Node((f"{kind} {text}" if value and "[" not in kind and self.chance(0.3) else f"{text}::{kind}",), kind)

    def make(self, kind: str, scope: Scope, depth: int, *, may_be_untyped: bool = False) -> Node:
        if special := scope.special(kind):
            return special
        if depth <= 0 or self.chance(0.15):
            columns = [column for column in scope.columns if column.kind == kind]
            if columns and self.chance(0.8):
                return self.random.choice(columns)
            is_small = self.is_wild and kind == "int4" and self.chance(0.5)
            return self.literal(kind, WORDS["small"] if is_small else None, may_be_untyped=may_be_untyped)
        own, element = self.forms.get(kind, []), kind.removesuffix("[]")
        if self.is_wild and self.chance(0.15):
            return self.cast(kind, scope, depth)
        if own and self.chance(0.85):
            return self.fill(self.random.choice(own), kind, scope, depth)
        shared, generic = (element, "T[]") if self.is_wild and kind != element else (kind, "T")
        return self.fill(self.random.choice(self.forms[generic]), kind, scope, depth, shared)

    def cast(self, kind: str, scope: Scope, depth: int) -> Node:
        target = self.random.choice([target for target, gives in CAST_TARGETS.items() if gives == kind])
        kin = next((family for family in [*FAMILIES, ["json", "jsonb"]] if kind in family), [kind])
        source = self.any_type() if kind in STRINGS or self.chance(0.1) else self.random.choice(kin)
        operand = self.make(source, scope, depth - 1)
        if self.chance(0.15):
            operand = self.node("text", self.make(kind, scope, depth - 1), "::text")
        if self.chance(0.3):
            return self.node(kind, "CAST(", operand, f" AS {target})")
        return self.node(kind, "(", operand, f"::{target})")

    def fill(self, form: str, kind: str, scope: Scope, depth: int, shared: str = "") -> Node:
        if "T[]" in form and f"{shared}[]" not in self.values:
            if shared:
                return self.make(kind, scope, 0)
            shared = self.random.choice([name[:-2] for name in self.values if name.endswith("[]")])
        shared = shared or self.random.choice([self.any_type(), self.any_type(), "int4", "text"])

        def hole(name: str) -> Part:
            if name.startswith("@@"):
                return self.random.choice(WORDS[name[2:]])
            if name.startswith("@"):
                return self.literal("int4" if name == "@small" else "text", WORDS[name[1:]], may_be_untyped=True)
            wanted = self.any_type() if name == "any" else name.replace("T", shared)
            return self.make(self.vary(wanted), scope, depth - 1, may_be_untyped=self.is_wild)

        pieces = re.split(r"\{(.*?)\}", form)
        return self.node(kind, *(hole(piece) if index % 2 else piece for index, piece in enumerate(pieces)))

    def vary(self, kind: str) -> str:
        """Now and then a type that casts to it, and seldom any at all."""
        if self.is_wild and self.chance(0.02):
            return self.any_type()
        family = next((family for family in FAMILIES if kind in family), [kind])
        if self.is_wild and self.chance(0.25 if kind in NUMBERS else 0.15):
            return self.random.choice(family[: family.index(kind) + 1])
        return kind

    def of_any_form(self, scope: Scope, depth: int) -> Node:
        """Every form is as likely as any other."""
        kind, form = self.random.choice([(kind, form) for kind, forms in self.forms.items() for form in forms])
        shared = self.random.choice([name[:-2] for name in self.values if name.endswith("[]")]) if "T" in kind else ""
        return self.fill(form, kind.replace("T", shared), scope, depth, shared)
