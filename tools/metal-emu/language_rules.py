"""Finds what clang accepts as C++ for OpenCL and Metal would refuse, in clang's dump of the syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

LINE = re.compile(r"([|` -]*)(\w+)(?: (0x[0-9a-f]+))?(.*)")
PLACE = re.compile(r"([\w./+-]+):(\d+):\d+")
QUOTED = re.compile(r"'([^']*)'")
CALLEE = re.compile(r"(?:Function|CXXMethod) (0x[0-9a-f]+)")

FUNCTIONS = ("FunctionDecl", "CXXMethodDecl")
WRITTEN_TYPES = ("ParmVarDecl", "VarDecl", "FieldDecl", "CStyleCastExpr", "CXXReinterpretCastExpr", "CXXStaticCastExpr")
FORBIDDEN = {
    "LambdaExpr": "a lambda",
    "GotoStmt": "goto",
    "public": "a derived class",
    "protected": "a derived class",
    "private": "a derived class",
}


@dataclass
class Node:
    kind: str
    address: str
    text: str
    place: str
    children: list["Node"] = field(default_factory=list)

    @property
    def type(self) -> str:
        return quoted[1] if (quoted := QUOTED.search(self.text)) else ""

    def walk(self) -> Iterator["Node"]:
        """This node and those below it, without the members that the compiler declared."""
        if not (self.kind.endswith("Decl") and " implicit " in self.text):
            yield self
            for child in self.children:
                yield from child.walk()


def parse(dump: str) -> Node:
    root = Node("", "", "", "")
    path = [root]
    file = place = ""
    for line in dump.splitlines():
        if not (match := LINE.match(line)):
            continue
        indent, kind, address, text = match.groups()
        # Each place is given relative to the one before. A macro of the header's stands for its place of use.
        places = []
        for name, number in PLACE.findall(text):
            file = file if name == "line" else name
            if not file.endswith("metal_stdlib"):
                places.append(f"{file}:{number}")
        node = Node(kind, address or "", text, places[0] if places else place)
        place = places[-1] if places else place
        del path[len(indent) // 2 + 1 :]
        path[-1].children.append(node)
        path.append(node)
    return root


def calls_method_outside_thread_space(node: Node) -> bool:
    """A method with no address space of its own takes only objects in the thread's."""
    if node.kind != "MemberExpr" or node.type != "<bound member function type>":
        return False
    receiver, *rest = node.children[0].walk()
    return "__generic" in receiver.type and bool(rest) and bool(re.search("__(global|local)", rest[0].type))


def fault_of(node: Node, parent: Node) -> str | None:
    written = node.type.partition("(")[0] if node.kind in FUNCTIONS else node.type if node.kind in WRITTEN_TYPES else ""
    if "__generic" in written:
        return "a pointer or reference with no address space"
    if "long long" in written or (node.kind == "IntegerLiteral" and "long long" in node.type):
        return "long long"
    if (
        node.kind == "VarDecl"
        and "__constant" not in node.type
        and (parent.kind != "DeclStmt" or " static" in node.text)
    ):
        return "a global or static variable outside the constant address space"
    if calls_method_outside_thread_space(node):
        return "a method with no address space, called on device or threadgroup memory"
    return FORBIDDEN.get(node.kind)


def recursive_functions(root: Node) -> Iterator[Node]:
    functions = {node.address: node for node in root.walk() if node.kind in FUNCTIONS}
    callees = {
        address: {callee for node in function.walk() for callee in CALLEE.findall(node.text)} & functions.keys()
        for address, function in functions.items()
    }
    for address, function in functions.items():
        reached: set[str] = set()
        frontier = callees[address]
        while frontier:
            reached |= frontier
            frontier = {callee for caller in frontier for callee in callees[caller]} - reached
        if address in reached:
            yield function


def faults(dump: str) -> list[str]:
    root = parse(dump)
    written = {id(node) for node in root.walk()}
    found = [
        (node, fault)
        for parent in root.walk()
        for node in parent.children
        if id(node) in written and (fault := fault_of(node, parent))
    ]
    found += [(function, "recursion") for function in recursive_functions(root)]
    return list(dict.fromkeys(f"{node.place}: error: Metal does not allow {fault}" for node, fault in found))
