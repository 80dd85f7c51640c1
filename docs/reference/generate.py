"""Writes the reference pages of the public names from their docstrings: `make reference`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

MODULES = ("engagement", "progression", "report")
# Members that the package's own layers use, and users need not.
INTERNAL = {
    *("stored", "restore", "cut", "on", "observed", "refunded", "values_at"),
    *("owner", "offsets", "ledger", "outcomes", "attributes_since", "title", "audience"),
}


def pages() -> dict[Path, str]:
    """Each page's text, by its path."""
    return {Path(__file__).with_name(f"{name}.md"): _page(name) for name in MODULES}


def _page(name: str) -> str:
    module = import_module(f"gamedyn_jax.{name}")
    public = {key: getattr(module, key) for key in module.__all__}
    functions = {key: own for key, own in public.items() if inspect.isroutine(own)}
    classes = {key: own for key, own in public.items() if inspect.isclass(own)}
    methods = [method for own in classes.values() for _, method in _members(own)]
    results = {own.__name__: own for own in _returned([*functions.values(), *methods])}
    parts = [
        f"# `gamedyn_jax.{name}`",
        "<!-- Written from the docstrings by `make reference`. -->",
        _prose(module.__doc__),
        "## Functions",
        *(_entry(key, own) for key, own in sorted(functions.items())),
        *(
            part
            for pair in (dict(sorted(classes.items())) | results).items()
            for part in _class(*pair)
        ),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _returned(functions: list[Any]) -> Iterator[type]:
    """The package's classes that these functions return."""
    for function in functions:
        kind = getattr(function, "__annotations__", {}).get("return")
        if inspect.isclass(kind) and kind.__module__.startswith("gamedyn_jax."):
            yield kind


def _members(kind: type) -> list[tuple[str, Any]]:
    members = [
        (key, own) for key, own in vars(kind).items() if key[0] != "_" and key not in INTERNAL
    ]
    return [
        (key, getattr(kind, key))
        for key, own in members
        if inspect.isfunction(own) or isinstance(own, classmethod | property | cached_property)
    ]


def _class(name: str, kind: type) -> Iterator[str]:
    [definition] = ast.parse(inspect.getsource(kind)).body
    yield f"## `{name}`"
    yield _prose(ast.get_docstring(definition))
    if name == "Spec" or "__init__" in (getattr(node, "name", "") for node in definition.body):
        yield _signature(name, kind)
    fields = [
        f"- `{node.target.id}`: " + " ".join(after.value.value.split())
        for node, after in pairwise(definition.body)
        if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr)
        if node.target.id[0] != "_" and node.target.id not in INTERNAL
    ]
    yield "\n".join(fields)
    for key, member in _members(kind):
        yield _entry(f"{name}.{key}", member)


def _entry(name: str, member: Any) -> str:
    called = not isinstance(member, property | cached_property)
    parts = f"### `{name}`", called and _signature(name, member), _prose(member.__doc__)
    return "\n\n".join(filter(None, parts))


def _signature(name: str, function: Any) -> str:
    parameters = [
        own.replace(annotation=own.empty)
        for own in inspect.signature(function).parameters.values()
        if own.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    lines = textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{lines}\n```"


def _prose(docstring: str | None) -> str:
    """A docstring as Markdown: its indented entries, as under "Args:", become a list."""
    text = re.sub(r"\n {8,}", " ", inspect.cleandoc(docstring or ""))
    text = re.sub(
        r"(?m)^ {4}(\*{0,2}\w+(?:, \w+)*): ", lambda m: f"- `{m[1].replace(', ', '`, `')}`: ", text
    )
    return re.sub(r"(?<=\S)\n {4}", " ", re.sub(r"(?m)^(Args|Attributes):\n", "", text))


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
