"""Write api.md from the docstrings of the public names: `python docs/api.py`."""

import inspect
import re
import textwrap
from collections import ChainMap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import cardiax as cx
from cardiax.inference.driver import Options
from cardiax.problem.problem_density import ProblemDensity

HEADER = """# API reference

Every public name, after `import cardiax as cx`. `python docs/api.py` writes this page from the
docstrings. Time is in ms.
"""
SECTION = re.compile(r"^(Args|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)


def public(module: ModuleType) -> dict[str, Any]:
    own = (
        name for name, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__
    )
    names = getattr(module, "__all__", None) or own
    return {name: getattr(module, name) for name in sorted(names, key=str.lower) if name[0] != "_"}


def described(thing: Any) -> str:
    """A docstring as Markdown, with its arguments as a list and what is indented as it stands."""

    def listed(match: re.Match[str]) -> str:
        items = re.split(r"\n(?=\S)", textwrap.dedent(match[2]).strip())
        pairs = (" ".join(item.split()).partition(": ") for item in items)
        return "".join(f"- `{name}`: {text}\n" for name, _, text in pairs)

    text = inspect.cleandoc(thing.__doc__ or "")
    if text.startswith(f"{getattr(thing, '__name__', None)}("):  # made up by a dataclass
        return ""
    spans = re.split(r"(`[^`]*`|^ {4}.*$)", SECTION.sub(listed, text).strip(), flags=re.MULTILINE)
    return "".join(x if i % 2 else re.sub(r"([*<])", r"\\\1", x) for i, x in enumerate(spans))


def signature(function: Any) -> str:
    """Without annotations, which each Python prints in its own way."""

    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty and re.search(r"^<| at 0x", repr(default)):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    given = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([bare(x) for x in given if x.name != "self" and x.name[0] != "_"]))
    return text.replace("Ellipsis", "...")


def entry(name: str, thing: Any, made_by_users: bool = True) -> Iterator[str]:
    yield f"### {name}"
    if isinstance(thing, cx.Model):
        nominal = ", ".join(f"`{key}` {value:g}" for key, value in thing.params.items())
        yield f"A `Model` with the states {', '.join(thing.states)}. Nominal values: {nominal}."
        return
    if made_by_users and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        call = textwrap.fill(name + signature(thing), 96, subsequent_indent="    ")
        yield f"```\n{call}\n```"
    yield described(thing)
    if inspect.isclass(thing):
        yield "\n".join(members(thing))


def members(kind: type) -> Iterator[str]:
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("cardiax.")]
    fields = [x for base in bases for x in inspect.get_annotations(base) if x[0] != "_"]
    if unlisted := [f"`{x}`" for x in fields if not re.search(rf"\b{x}\b", described(kind))]:
        yield f"- Fields: {', '.join(unlisted)}."
    for name, member in ChainMap(*(dict(vars(base)) for base in reversed(bases))).items():
        member = getattr(member, "__func__", member)
        if name[0] != "_" and (callable(member) or isinstance(member, property | cached_property)):
            call = name + (signature(getattr(kind, name)) if callable(member) else "")
            yield f"- `.{call}` {textwrap.indent(described(member), '  ').strip()}".rstrip()


def results(thing: Any, found: dict[type, None]) -> None:
    """Gather the classes of cardiax that `thing` returns, and those that they return in turn."""
    if inspect.isclass(thing):
        for name, member in vars(thing).items():
            if name[0] != "_":
                results(member, found)
    elif inspect.isfunction(thing):
        returned = thing.__annotations__.get("return")
        for kind in (returned, *get_args(returned)):
            ours = inspect.isclass(kind) and kind.__module__.startswith("cardiax.")
            if ours and kind not in found and kind is not ProblemDensity:  # that is for samplers
                found[kind] = None
                results(kind, found)


def sections(prefix: str, module: ModuleType, seen: list[Any]) -> Iterator[str]:
    names = public(module)
    yield from (f"## {prefix}", described(module))
    for name, thing in names.items():
        if not inspect.ismodule(thing):
            seen.append(thing)
            yield from entry(f"{prefix}.{name}", thing)
    for name, thing in names.items():
        if inspect.ismodule(thing):
            yield from sections(f"{prefix}.{name}", thing, seen)


def page() -> str:
    seen: list[Any] = []
    found: dict[type, None] = {}
    parts = [HEADER.strip(), *sections("cx", cx, seen)]
    parts += ["## The samplers' options", described(Options), "## What these return"]
    for thing in seen:
        results(thing, found)
    for kind in sorted(found.keys() - set(seen), key=lambda kind: (kind.__name__, kind.__module__)):
        parts += entry(kind.__name__, kind, made_by_users=False)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
