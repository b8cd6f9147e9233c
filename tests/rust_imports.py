"""Which Rust files import which. `python -m rust_imports` prints every circle in the repository.

A file imports another when it names an item that the other defines, whether directly or through a re-export.
Declaring a module, re-exporting an item and anything in a unit test are not imports.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

type RustPath = tuple[str, ...]
type Graph = dict[Path, set[Path]]

ROOT = Path(__file__).resolve().parent.parent

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""", re.S | re.X
)
_VISIBILITY = r"(?:pub(?:\([^)]*\))?\s+)?"
_TEST_MODULE = re.compile(rf"#\[cfg\(test\)\]\s*{_VISIBILITY}mod\s+\w+\s*[{{;]")
_FILE_MODULE = re.compile(r"\bmod\s+(\w+)\s*;")
_INLINE_MODULE = re.compile(r"\bmod\s+\w+\s*\{")
_USE = re.compile(rf"({_VISIBILITY})\buse\s+([^;]+);")
_QUALIFIED_NAME = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def _end_of_block(code: str, opening: int) -> int:
    depth = 0
    for brace in re.compile(r"[{}]").finditer(code, opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(code)


def _production_code(file: Path) -> str:
    code = _COMMENT_OR_LITERAL.sub(" ", file.read_text())
    while test := _TEST_MODULE.search(code):
        end = test.end() if test[0].endswith(";") else _end_of_block(code, test.start())
        code = code[: test.start()] + code[end:]
    # In a module that is written inline, `super` is the file itself.
    while inline := _INLINE_MODULE.search(code):
        end = _end_of_block(code, inline.start())
        body = re.sub(r"(?<!::)\bsuper::", "self::", code[inline.end() : end - 1]).replace("self::super::", "super::")
        code = code[: inline.start()] + body + code[end:]
    return code


def _use_tree(text: str) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` brings in, with its path: `a::{b, c as d}` gives `b` and `d`."""
    prefixes: list[RustPath] = [()]
    path: RustPath = ()
    alias = None
    tokens = iter(re.findall(r"\w+|[{},*]", text + ","))
    for token in tokens:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = prefixes[-1] if path == ("self",) and prefixes[-1] else prefixes[-1] + path
                yield alias or whole[-1], whole
            path, alias = (), None
            if token == "}":
                prefixes.pop()
        elif token == "as":
            alias = next(tokens)
        else:
            path += (token,)


@dataclass
class _Module:
    file: Path
    parent: "_Module | None"
    children: dict[str, "_Module"] = field(default_factory=dict)
    # The names that its `use` lines bring in, and every path that its own code depends on.
    names: dict[str, RustPath] = field(default_factory=dict)
    needs: set[RustPath] = field(default_factory=set)

    def read(self) -> Iterator["_Module"]:
        """Reads this module and all below it."""
        code = _production_code(self.file)
        body = _USE.sub(" ", code)
        words = set(re.findall(r"\w+", body))
        self.needs = {tuple(name.split("::")) for name in _QUALIFIED_NAME.findall(body)}
        for visibility, tree in _USE.findall(code):
            for name, path in _use_tree(tree):
                self.names[name] = path
                if not visibility or name in words:
                    self.needs.add(path)
        yield self
        owns_folder = self.parent is None or self.file.name == "mod.rs"
        folder = self.file.parent if owns_folder else self.file.with_suffix("")
        for name in _FILE_MODULE.findall(code):
            for file in (folder / f"{name}.rs", folder / name / "mod.rs"):
                if file.exists():
                    self.children[name] = _Module(file, self)
                    yield from self.children[name].read()

    def definer(self, path: RustPath, followed: frozenset[tuple[Path, str]] = frozenset()) -> "_Module | None":
        """The module that defines what a path names, seen from this one. None for another crate's item."""
        first, *rest = path
        if first == "crate":
            return self.parent.definer(path, followed) if self.parent else self._member(tuple(rest), followed)
        if first in ("self", "super") or first in self.children or first in self.names:
            return self._member(path, followed)
        return None

    def _member(self, path: RustPath, followed: frozenset[tuple[Path, str]]) -> "_Module | None":
        if not path:
            return self
        first, rest = path[0], path[1:]
        if inner := {"self": self, "super": self.parent, **self.children}.get(first):
            return inner._member(rest, followed)
        if (self.file, first) in followed:
            return None
        if first in self.names and first != "*":
            return self.definer(self.names[first] + rest, followed | {(self.file, first)})
        return self


def imports(crate_root: Path) -> Graph:
    """For each file of the crate, the other files that it imports."""
    graph = {}
    for module in list(_Module(crate_root, None).read()):
        definers = (module.definer(path) for path in module.needs)
        graph[module.file] = {definer.file for definer in definers if definer and definer is not module}
    return graph


def circles(graph: Graph) -> list[list[Path]]:
    """Each largest group of files in which every one imports every other, directly or not."""

    def reachable(start: Path) -> set[Path]:
        reached: set[Path] = set()
        pending = [start]
        while pending:
            new = graph[pending.pop()] - reached
            reached |= new
            pending.extend(new)
        return reached

    reach = {file: reachable(file) for file in graph}
    groups = {frozenset(other for other in reach[file] if file in reach[other]) for file in graph}
    return sorted(sorted(group) for group in groups if group)


def crate_roots() -> list[Path]:
    crates = [*ROOT.glob("host/*"), *ROOT.glob("guests/*"), ROOT / "host/devkit/template", ROOT / "tests/guests"]
    patterns = ("src/lib.rs", "src/main.rs", "tests/*.rs", "tests/*/main.rs")
    return sorted(root for crate in crates for pattern in patterns for root in crate.glob(pattern))


def describe_circles(crate_root: Path) -> list[str]:
    """A line for each file in a circle, with the files of that circle that it imports."""
    graph, lines = imports(crate_root), []
    for group in circles(graph):
        for file in group:
            others = sorted(str(other.relative_to(crate_root.parent)) for other in graph[file].intersection(group))
            lines.append(f"{file.relative_to(ROOT)} imports {', '.join(others)}")
    return lines


if __name__ == "__main__":
    for root in crate_roots():
        for line in describe_circles(root):
            print(line)
