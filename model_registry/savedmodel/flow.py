"""A graph's nodes, followed through the functions that it calls, without running any of it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class Scope:
    """The top of a graph, or one call of a function."""

    def __init__(self, nodes: Any, library: dict[str, Any], function: Any = None, caller: Node | None = None) -> None:
        self.nodes = {node.name: Node(node, self) for node in nodes}
        self.library, self.function, self.caller = library, function, caller
        self._entered: dict[tuple[str, str], Scope] = {}

    @classmethod
    def top(cls, graph_def: Any) -> Scope:
        return cls(graph_def.node, {function.signature.name: function for function in graph_def.library.function})

    def enter(self, node: Node, name: str) -> Scope:
        if (node.name, name) not in self._entered:
            function = self.library[name]
            self._entered[node.name, name] = Scope(function.node_def, self.library, function, node)
        return self._entered[node.name, name]

    def source(self, reference: str) -> Node | None:
        """The node that computes a tensor. None for an argument of a loop's or a branch's body."""
        name, *output = reference.split(":")
        if self.caller and not output:
            arguments = [argument.name for argument in self.function.signature.input_arg]
            return self.caller.source(arguments.index(name)) if self.caller.callee else None
        node = self.nodes[name]
        if node.op == "Identity":
            return node.source(0)
        if node.op in _CALLS and node.callee:
            inner = self.enter(node, node.callee)
            returned = inner.function.signature.output_arg[int(output[-1]) if output else 0]
            return inner.source(inner.function.ret[returned.name])
        return node


@dataclass(frozen=True, eq=False)
class Node:
    proto: Any
    scope: Scope

    @property
    def name(self) -> str:
        return self.proto.name

    @property
    def op(self) -> str:
        return self.proto.op

    @property
    def callee(self) -> str | None:
        name = self.proto.attr["f"].func.name if self.op in _CALLS else self.op
        return name if name in self.scope.library else None

    @property
    def callers(self) -> Iterator[Node]:
        """From the innermost outwards."""
        if caller := self.scope.caller:
            yield caller
            yield from caller.callers

    def source(self, index: int, through: Collection[str] = ()) -> Node | None:
        """The node behind an input, looking through the first input of those operations."""
        node = self.scope.source(self.proto.input[index])
        return node.source(0, through) if node and node.op in through else node


def reachable(top: Scope, roots: Iterable[str]) -> list[Node]:
    """Every node that computing `roots` can run."""
    found: list[Node] = []
    names, unseen = list(roots), dict(top.nodes)
    while names:
        if node := unseen.pop(names.pop().lstrip("^").partition(":")[0], None):
            found.append(node)
            names += node.proto.input
    for node in found:
        called = {function.name for value in node.proto.attr.values() for function in (value.func, *value.list.func)}
        for name in (called | {node.op}) & top.library.keys():
            if all(each.scope.function is not top.library[name] for each in (node, *node.callers)):
                found += node.scope.enter(node, name).nodes.values()
    return found
