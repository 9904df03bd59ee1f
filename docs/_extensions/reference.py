"""Fills in the parts of the API reference that follow from the code.

`<!-- settings: module.Class -->` becomes a table of that dataclass's fields, or of that learner's settings.
`<!-- about: module.Class -->` becomes a learner's description.
All that follows `<!-- for each LEARNER -->` is repeated for each team learner in `policies.__all__`.
"""

import dataclasses
import inspect
import re
from pkgutil import resolve_name
from typing import get_type_hints

from docutils import nodes
from sphinx import addnodes
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.typing import stringify_annotation

import policies


def team_learners():
    public = {name: getattr(policies, name) for name in sorted(policies.__all__, key=str.lower)}
    return [name for name, each in public.items() if hasattr(each, "learner_class")]


def expanded(page):
    page, _, repeated = page.partition("<!-- for each LEARNER -->\n")
    page += "".join(repeated.replace("LEARNER", name) for name in team_learners())
    writers = {"settings": settings_table, "about": about}
    return re.sub(r"<!-- (settings|about): ([\w.]+) -->", lambda mark: writers[mark[1]](resolve_name(mark[2])), page)


def about(learner):
    actions = " or ".join(f"`{space.__name__}`" for space in learner.action_spaces)
    return (
        f"```{{py:class}} policies.{learner.__name__}(policy, env, **settings)\n\n"
        f"{inspect.getdoc(learner)}\n\n"
        f"It takes {actions} actions. Beside the settings below, it has the\n"
        "arguments and methods of {py:class}`~policies.TeamAlgorithm`.\n```"
    )


def settings_table(owner):
    settings = getattr(owner, "settings_class", owner)
    types, lines = get_type_hints(settings), ["| Setting | Type | Default | Meaning |", "|---|---|---|---|"]
    for field in dataclasses.fields(settings):
        default = field.default_factory() if field.default is dataclasses.MISSING else field.default
        kinds = re.sub(r"~?(\w+\.)+", "", stringify_annotation(types[field.name])).split(" | ")
        kind = " or ".join("function" if each.startswith("Callable") else f"`{each}`" for each in kinds)
        lines.append(f"| `{field.name}` | {kind} | `{default!r}` | {meaning(settings, field.name)} |")
    return "\n".join(lines)


def meaning(settings, name):
    """A subclass that only changes a default keeps its parent's docstring."""
    for owner in filter(dataclasses.is_dataclass, settings.__mro__):
        if lines := ModuleAnalyzer.for_module(owner.__module__).find_attr_docs().get((owner.__qualname__, name)):
            return re.sub(r"(?<!`)--[a-z][\w-]*", r"`\g<0>`", " ".join(lines)).strip().replace("|", r"\|")
    raise ValueError(f"{settings.__name__}.{name} needs a docstring, which the manual shows.")


def expand_page(app, name, source):
    source[0] = expanded(source[0])


def order_arguments(app, domain, kind, content):
    """Docstrings and pages each describe some arguments. List those of the shown signature, in its order."""
    names = [re.match(r"\W*(\w*)", each.astext())[1] for each in content.parent[0].findall(addnodes.desc_parameter)]
    for fields in (each for each in content.children if isinstance(each, nodes.field_list)):
        words = {field: field[0].astext().split() for field in fields}
        arguments = {field: each[-1] for field, each in words.items() if each[0] in ("param", "type")}
        shown = [field for name in names for field in arguments if arguments[field] == name]
        fields[:] = [*shown, *(field for field in fields if field not in arguments)]


def setup(app):
    app.connect("source-read", expand_page)
    app.connect("object-description-transform", order_arguments, priority=900)
    return {"parallel_read_safe": True}
