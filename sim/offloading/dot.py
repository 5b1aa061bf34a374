"""Task graphs in Graphviz's DOT, as daggen writes it. pydot would take seconds for a thousand subtasks."""

import re
from collections.abc import Iterable
from itertools import pairwise, product
from typing import Any

from ..core.exceptions import InputError
from .graphs import Graph, parse_sizes

MAX_NESTING = 32
MAX_EDGES = 1_000_000
WORK_KEYS = ("size", "weight", "cost", "cycles")
OUTPUT_KEYS = ("expect_size", "output")
DATA_KEYS = ("size", "weight", "cost", "bits")
"""The attributes that give a node's work, a node's output, and an edge's data."""
TOKEN = re.compile(
    r"(?:[\s\x1a]|//.*|#.*|(?s:/\*.*?(?:\*/|\Z)))*+"
    r'(?:(?P<name>"(?:[^"\\]|\\[\s\S])*+"|<(?:[^<>]|<(?:[^<>]|<[^<>]*+>)*+>)*+>'
    r"|-?[\w.]++(?:(?<=\d[eE])[-+]\d+)?)|(?P<mark>->|\S?))"
)
Attributes = dict[str, str]


def read_dot(text: str) -> Graph:
    """Parse the single digraph in `text`. Raises `InputError` for invalid syntax or sizes."""
    parser = _Parser(text)
    parser.accept("strict")
    if parser.accept("graph"):
        raise InputError("must contain exactly one digraph")
    parser.expect("digraph")
    parser.parse_graph({"node": {}, "edge": {}, "graph": {}}, 1)
    parser.accept(";")
    if parser.word:
        raise InputError("must contain exactly one digraph")

    def get_attribute(attributes: Attributes, keys: Iterable[str], default: Any = None) -> Any:
        return next((attributes[key] for key in keys if key in attributes), default)

    work = parse_sizes(
        ((name, get_attribute(attributes, WORK_KEYS)) for name, attributes in parser.nodes.items()), "size"
    )
    output_sizes = ((name, get_attribute(attributes, OUTPUT_KEYS)) for name, attributes in parser.nodes.items())
    outputs = parse_sizes(((name, size) for name, size in output_sizes if size is not None), "output")
    dangling_edges = dict.fromkeys(
        (endpoints for endpoints, _ in parser.edges if not work.keys() >= set(endpoints)), 0.0
    )
    edge_sizes = (
        (endpoints, get_attribute(attributes, DATA_KEYS, outputs.get(endpoints[0])))
        for endpoints, attributes in parser.edges
    )
    return Graph.build(work, dangling_edges or parse_sizes(edge_sizes, "size"), outputs=outputs)


class _Parser:
    """A recursive-descent parser. `word` is the next token in lower case, and is empty at the end."""

    def __init__(self, text: str) -> None:
        self.tokens = TOKEN.finditer(text)
        self.nodes: dict[str, Attributes] = {}
        self.edges: list[tuple[tuple[str, str], Attributes]] = []
        self.advance()

    def advance(self) -> None:
        self.token = next(self.tokens)
        self.word = (self.token["name"] or self.token["mark"]).lower()

    def accept(self, *words: str) -> bool:
        if matches := self.word in words:
            self.advance()
        return matches

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.create_syntax_error(word)

    def create_syntax_error(self, expected: str) -> InputError:
        line = 1 + self.token.string.count("\n", 0, self.token.end())
        return InputError(f"is not DOT: line {line} has {self.word[:40] or 'no more text'}; expected {expected}")

    def parse_name(self) -> str:
        if not (name := self.token["name"]):
            raise self.create_syntax_error("a name")
        self.advance()
        return name.strip('"').replace("\\\n", "") + (self.parse_name() if self.accept("+") else "")

    def parse_attributes(self) -> Attributes:
        attributes = {}
        while self.accept("["):
            while not self.accept("]"):
                key = self.parse_name().lower()
                attributes[key] = self.parse_name() if self.accept("=") else ""
                self.accept(",", ";")
        return attributes

    def parse_graph(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        """Parse a graph or subgraph after its keyword, and return the nodes that it names."""
        if depth > MAX_NESTING:
            raise InputError(f"is nested too deeply: the limit is {MAX_NESTING} levels of braces")
        if self.token["name"]:
            self.parse_name()
        self.expect("{")
        node_names: dict[str, None] = {}
        while not self.accept("}"):
            if (kind := self.word) in defaults and self.accept(kind):
                defaults = defaults | {kind: defaults[kind] | self.parse_attributes()}
            elif not self.accept(";"):
                node_names |= dict.fromkeys(self.parse_statement(defaults, depth))
        return list(node_names)

    def parse_statement(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        """Parse a node, edge or graph-attribute statement, and return the nodes that it names."""
        endpoints = [self.parse_endpoint(defaults, depth)]
        if self.accept("="):
            self.parse_name()
            return []
        while self.accept("->"):
            endpoints.append(self.parse_endpoint(defaults, depth))
        node_names = [name for end in endpoints for name in end]
        attributes = self.parse_attributes()
        for parents, children in pairwise(endpoints):
            if len(self.edges) + len(parents) * len(children) > MAX_EDGES:
                raise InputError(f"has more than the limit of {MAX_EDGES:,} edges")
            self.edges += [(pair, defaults["edge"] | attributes) for pair in product(parents, children)]
        # A name that appears only in edges is not a subtask, unless nodes have defaults.
        for name in node_names if defaults["node"] or len(endpoints) == 1 else []:
            self.nodes.setdefault(name, dict(defaults["node"])).update(attributes if len(endpoints) == 1 else {})
        return node_names

    def parse_endpoint(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        if self.accept("subgraph") or self.word == "{":
            return self.parse_graph(defaults, depth + 1)
        names: list[str] = []
        while not names or self.accept(","):
            names.append(self.parse_name())
            while self.accept(":"):  # a port
                self.parse_name()
        return names
