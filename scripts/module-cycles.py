#!/usr/bin/python3
"""Fails if two sibling modules of a crate use each other, directly or through other siblings.

It follows `use` declarations and paths that begin with `crate` or `super`, through re-exports.
Tests are left out. Run it from the top of the source tree.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

COMMENT_OR_STRING = re.compile(r"""//[^\n]*|'(?:\\.|")'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
INLINE_TESTS = re.compile(r"^#\[cfg\((?:all\()?test\b.*\nmod \w+ \{(?s:.*?)^\}", re.MULTILINE)
USE = re.compile(r"\buse\s+([^;]+);")
PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def imports(code: str) -> Iterator[tuple[str, Module]]:
    """Each name that the code imports, with its path as written."""
    for tree in USE.findall(code):
        while "{" in tree:
            tree = INNERMOST_GROUP.sub(
                lambda group: ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip()), tree
            )
        for item in tree.split(","):
            path, _, alias = item.strip().partition(" as ")
            segments = tuple(path.removesuffix("::self").split("::"))
            yield alias or segments[-1], segments


class Crate:
    """The modules in one `src` folder."""

    def __init__(self, source: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            if "tests" not in parts:
                module = parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts
                code = INLINE_TESTS.sub("", COMMENT_OR_STRING.sub("", file.read_text()))
                self.code[module] = self.code.get(module, "") + code
        self.imports = {module: list(imports(code)) for module, code in self.code.items()}

    def home(self, module: Module, path: Module) -> Module | None:
        """The module that defines what `path` names in `module`, unless another crate does."""
        for index, segment in enumerate(path):
            imported = dict(self.imports.get(module, [])).get(segment)
            if segment in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[segment]
            elif (*module, segment) in self.code:
                module = (*module, segment)
            elif imported and imported[0] != segment:
                return self.home(module, imported + path[index + 1 :])
            else:
                return module if index else None
        return module

    def cycles(self) -> Iterator[str]:
        """One cycle from each set of siblings that has any, with a use for each step."""
        uses: dict[Module, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for module, code in sorted(self.code.items()):
            inline = [tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))]
            for path in [path for _, path in self.imports[module]] + inline:
                for depth, (ours, theirs) in enumerate(zip(module, self.home(module, path) or ())):
                    if ours != theirs:
                        uses[module[:depth]][ours][theirs] = f"{'::'.join(module)} uses {'::'.join(path)}"
                        break
        for siblings in uses.values():
            try:
                graphlib.TopologicalSorter(siblings).prepare()
            except graphlib.CycleError as error:
                cycle = error.args[1]
                yield "; ".join(siblings[user][used] for used, user in zip(cycle, cycle[1:]))


def main() -> None:
    sources = sorted(Path("crates").glob("*/src"))
    if not sources:
        sys.exit("no crates here: run this from the top of the source tree")
    found = [f"{source}: {cycle}" for source in sources for cycle in Crate(source).cycles()]
    if found:
        sys.exit("\n".join(["these modules use each other:", *found]))


if __name__ == "__main__":
    main()
