"""An import-linter contract: no package uses another's private attribute, method or name.

It reads names and not types. A name that two packages both have is taken for the other's, unless an
annotation, or the classes that the module names, show it to be the package's own.
"""

import ast
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output

# The standard library documents these, underscore and all.
DOCUMENTED = {"_", "_asdict", "_current_frames", "_exit", "_fields", "_getframe", "_replace"}


class PrivateNamesContract(Contract):
    """`adapters` are the modules that may use the private names of outside libraries."""

    adapters = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        trees = dict(parse(self.session_options["root_packages"]))
        strays = sorted(set(Source(trees).strays(self.adapters)))
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(stray)


@cache
def walk(tree):
    return [*ast.walk(tree)]


def parse(roots):
    for root in roots:
        folder = Path(find_spec(root).origin).parent
        for path in folder.rglob("*.py"):
            parts = path.relative_to(folder).with_suffix("").parts
            yield ".".join((root, *parts)), ast.parse(path.read_bytes())


def package_of(module):
    return ".".join(module.split(".")[:2]) if module.startswith("lastcall.") else "stockroom"


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def is_self(node):
    match node:
        case ast.Name("self" | "cls") | ast.Call(ast.Name("super"), []):
            return True
    return False


def definitions(tree):
    for node in walk(tree):
        match node:
            case ast.Attribute(value, name, ast.Store()) if is_self(value):
                yield name
            case ast.Name(name, ast.Store()) | ast.ClassDef(name):
                yield name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                yield name


def uses(tree):
    """Each attribute, as its line, its object and its name."""
    for node in walk(tree):
        match node:
            case ast.Attribute(value, name):
                yield node.lineno, value, name
            case ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr"), [value, ast.Constant(str(name)), *_]
            ):
                yield node.lineno, value, name


class Source:
    def __init__(self, trees):
        self.trees = trees
        self.owners = defaultdict(set)
        self.classes = {}
        for module, tree in trees.items():
            for name in definitions(tree):
                self.owners[name].add(package_of(module))
            for node in walk(tree):
                if isinstance(node, ast.ClassDef):
                    self.classes[module, node.name] = node

    def strays(self, adapters):
        for module, tree in self.trees.items():
            found = [*self.imported(module), *self.inherited(module)]
            found += [
                (line, name)
                for line, value, name in (() if module in adapters else uses(tree))
                if is_private(name) and not is_self(value)
                if self.is_foreign(module, line, name) and not self.is_own(module, value, name)
            ]
            yield from (f"{module}:{line} uses {name}" for line, name in found)

    def imported(self, module):
        for node in walk(self.trees[module]):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "lastcall":
                names = [*node.module.split("."), *(each.name for each in node.names)]
                if package_of(node.module) != package_of(module):
                    yield from ((node.lineno, name) for name in names if is_private(name))

    def inherited(self, module):
        for (home, _), node in self.classes.items():
            for base_home, base in self.bases(home, node) if home == module else ():
                if package_of(base_home) != package_of(module):
                    own = {name for _, value, name in uses(node) if is_self(value)}
                    shared = own.union(definitions(node)).intersection(definitions(base))
                    yield from ((node.lineno, name) for name in shared if is_private(name))

    def bases(self, module, node):
        for base in node.bases:
            if found := self.find_class(module, ast.unparse(base).partition("[")[0]):
                yield found
                yield from self.bases(*found)

    def find_class(self, module, name):
        if (module, name) in self.classes:
            return module, self.classes[module, name]
        tree = self.trees.get(module) or self.trees.get(f"{module}.__init__")
        for node in walk(tree) if tree else ():
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                if (alias.asname or alias.name) == name:
                    return self.find_class(node.module, alias.name)
        return None

    def is_foreign(self, module, line, name):
        package, tree = package_of(module), self.trees[module]
        if self.owners[name] == {package}:
            return False
        named = {node.id for node in walk(tree) if isinstance(node, ast.Name)}
        owners = {
            package_of(home)
            for home, node in filter(None, (self.find_class(module, each) for each in named))
            if name in definitions(node)
            and not (home == module and node.lineno <= line <= node.end_lineno)
        }
        return owners != {package}

    def is_own(self, module, value, name):
        """Whether an annotation gives the variable a class of this package that has the name."""
        annotated = (
            self.find_class(module, ast.unparse(node.annotation).strip("'").partition("[")[0])
            for node in walk(self.trees[module])
            if isinstance(node, ast.arg) and node.arg == ast.unparse(value) and node.annotation
        )
        return any(
            package_of(home) == package_of(module) and name in definitions(node)
            for home, node in filter(None, annotated)
        )
