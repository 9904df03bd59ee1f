"""Proposals as code to paste."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from entity_envs.discovery.proposal import Proposal
from entity_envs.spec import ActionGroup, Targeted

_WIDTH = 116
_CAVEAT = (
    "Check this against the game's source. Kinds that move alike, such as food and poison, come out as one group, "
    "and an entity that is alone of its kind stays in own. A feature is named for its first position."
)


def as_code(by_name: Mapping[Any, Proposal]) -> str:
    """It sets `spec` and `layout`: to dicts, unless the only name is None."""
    lines = ["from entity_envs import Block, EntitySpec, Geometry, Group, Invariant, Layout, Targeted"]
    if any(proposal.columns for proposal in by_name.values()):
        lines[:0] = textwrap.wrap(_CAVEAT, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    lines += [] if None in by_name else ["", "spec, layout = {}, {}"]
    for name, proposal in by_name.items():
        lines.append("")
        for comment in _comments(proposal):
            lines += textwrap.wrap(comment, _WIDTH, initial_indent="# ", subsequent_indent="#     ")
        for line in _statements(proposal, "" if name is None else f"[{name!r}]"):
            lines += textwrap.wrap(line, _WIDTH, subsequent_indent=" " * 12, break_long_words=False)
    return "\n".join(lines)


def _comments(proposal: Proposal) -> Iterator[str]:
    if not proposal.columns:
        yield "No set of entities was found, so all features are the agent's own."
    for group, (summary, *notes) in proposal.notes.items():
        yield f"{group}: {summary}"
        yield from (f"  - {note}" for note in notes)
    yield from (f"Unsure: {doubt}" for doubt in proposal.doubts)


def _statements(proposal: Proposal, key: str) -> Iterator[str]:
    spec, layout, text = proposal.spec, proposal.layout, json.dumps
    yield f"spec{key} = EntitySpec("
    yield f"    own={text(spec.own)}," if spec.groups else f'    own=[f"f{{i}}" for i in range({len(spec.own)})],'
    if spec.groups:
        yield "    groups={"
        yield from (f"        {text(name)}: Group({g.slots}, {text(g.features)})," for name, g in spec.groups.items())
        yield "    },"
    if spec.parts:
        yield "    actions={"
        yield from (f"        {part!r}: {_actions(each)}," for part, each in spec.actions_by_part.items())
        yield "    },"
    elif spec.actions:
        yield f"    actions={_actions(spec.actions)},"
    if any("dx" in group.features for group in spec.groups.values()):
        yield '    # geometry=Geometry(offset=("dx", "dy")),  # If they are offsets. Name all other vectors too.'
    yield ")"
    yield f"layout{key} = Layout("
    blocks: Any = layout.blocks
    yield f"    [{', '.join(f'Block({text(b.key)}, {text(b.features)})' for b in blocks).replace(', null)', ')')}],"
    for option in ("hide_zero_rows", "hide_rows"):
        if value := getattr(layout, option):
            yield f"    {option}={text(value)},"
    yield ")"


def _actions(actions: Sequence[ActionGroup]) -> str:
    each = (
        f'Targeted("{a.name}", "{a.group}", {a.size})'
        if isinstance(a, Targeted)
        else f'Invariant("{a.name}", {a.size})'
        for a in actions
    )
    return f"[{', '.join(each)}]"
