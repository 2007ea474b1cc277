"""A statement as a tree, which knows the smaller statements that can be made of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Parameter:
    value: str | None
    # If empty, the server infers it.
    type: str


@dataclass(frozen=True, eq=False)
class Node:
    parts: tuple["Part", ...]
    # Nodes of one kind can stand for each other. An expression's kind is its type.
    kind: str = ""
    simpler: tuple["Part", ...] = ()

    def nodes(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            if isinstance(part, Node):
                yield from part.nodes()

    def render(self) -> tuple[str, list[Parameter]]:
        numbers: dict[int, tuple[int, Parameter]] = {}

        def text(part: Part) -> str:
            if isinstance(part, Parameter):
                return f"${numbers.setdefault(id(part), (len(numbers) + 1, part))[0]}"
            return part if isinstance(part, str) else "".join(map(text, part.parts))

        return text(self), [parameter for _, parameter in numbers.values()]

    def __str__(self) -> str:
        sql, parameters = self.render()
        return sql + "".join(f"  -- ${at + 1} {it.type} = {it.value!r}" for at, it in enumerate(parameters))

    def swap(self, old: "Node", new: "Part") -> "Node":
        if self is old:
            return new if isinstance(new, Node) else Node((new,), self.kind)
        parts = tuple(part.swap(old, new) if isinstance(part, Node) else part for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts)

    def smaller(self) -> Iterator["Node"]:
        for node in self.nodes():
            inner = [inner for inner in node.nodes() if inner is not node and node.kind and inner.kind == node.kind]
            yield from (self.swap(node, new) for new in (*node.simpler, *inner))


Part = str | Parameter | Node


def sql(*parts: Part) -> Node:
    return Node(parts)


def optional(*parts: Part) -> Node:
    return Node(parts, simpler=("",))


def listed(items: Iterable[Part], between: str = ", ") -> Node:
    return Node(tuple(part for item in items for part in (between, item))[1:])


def quoted(value: str | None) -> str:
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"
