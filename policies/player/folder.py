"""A player's folder: weights.safetensors, player.json and README.md."""

import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch as th
from safetensors import SafetensorError

from entity_envs.errors import EntityError, match_name
from entity_envs.files import write_whole
from entity_envs.spaces import EntitySpace, Masked
from entity_envs.spec import EntitySpec
from entity_envs.vector.cast import action_space_from, describe_actions
from policies.choosing import IN_TURN, hears_teammates
from policies.migrations import FORMAT
from policies.networks.registry import is_imported, network_options
from policies.sb3.actor_critic import EntityPolicy, MaskableEntityPolicy
from policies.sb3.base import BaseEntityPolicy
from policies.sb3.dqn import EntityDQNPolicy
from policies.team.cds import CDSPolicy
from policies.team.cds.agent_heads import NetworkWithAgentHeads
from policies.team.common.policy import StochasticPolicy, TeamPolicy
from policies.team.dcg.casec import CASECPolicy
from policies.team.dcg.dcg import DCGPolicy
from policies.team.maddpg import MADDPGPolicy

WEIGHTS, SETTINGS, README = "weights.safetensors", "player.json", "README.md"
_SHIPPED = Path(__file__).parents[1] / "shipped"


class _SquashedPolicy(TeamPolicy):
    squashes_actions = True


class _AgentHeadsPolicy(TeamPolicy):
    def build(self) -> None:
        self.actor = NetworkWithAgentHeads(self.actor, self.n_agents)


_KINDS: dict[str, tuple[tuple[Any, ...], type[TeamPolicy]]] = {
    "casec": ((CASECPolicy,), CASECPolicy),
    "dcg": ((DCGPolicy,), DCGPolicy),
    "agent_heads": ((CDSPolicy, _AgentHeadsPolicy), _AgentHeadsPolicy),
    "squashed": ((MADDPGPolicy, _SquashedPolicy), _SquashedPolicy),
    "stochastic": ((StochasticPolicy, MaskableEntityPolicy, EntityPolicy), StochasticPolicy),
    "greedy": ((TeamPolicy, EntityDQNPolicy), TeamPolicy),
}
"""Each way of choosing actions: the policies that have it, and one that has it without a critic or a mixer."""
_OF_A_GRAPH = ("payoff_rank", "max_sum_rounds", "edge_share")


def located(name: str | Path) -> Path:
    """The folder of a name such as "shipped/spread". Any other name, and any path that exists, stays as it is."""
    path = Path(name)
    if path.parts[:1] != (_SHIPPED.name,) or len(path.parts) != 2 or path.exists():
        return path
    return _SHIPPED / match_name(
        "shipped player", path.name, [each.parent.name for each in _SHIPPED.glob(f"*/{SETTINGS}")]
    )


def write(folder: Path, policy: BaseEntityPolicy, play: str, score: str | None) -> None:
    ours = {WEIGHTS, SETTINGS, README}
    if folder.exists() and not (folder / SETTINGS).exists() and any(path.name in ours for path in folder.iterdir()):
        raise EntityError(f"{folder} holds a README or weights that aren't a player's. Choose another folder.")
    settings = json.dumps(settings_of(policy) | {"play": play, "score": score}, indent=2)
    weights = {name: tensor.detach().cpu().clone() for name, tensor in acting_weights(policy).items()}
    _built(json.loads(settings), weights)  # So that nothing is written that couldn't be opened.
    folder.mkdir(parents=True, exist_ok=True)
    # The weights hold the settings too, so that a pair from two different saves is noticed.
    write_whole(folder / WEIGHTS, safetensors.torch.save(weights, {"settings": settings}))
    write_whole(folder / SETTINGS, f"{settings}\n".encode())
    write_whole(folder / README, _readme(policy, play, score).encode())


def read(folder: Path, device: th.device) -> tuple[BaseEntityPolicy, Any, str | None]:
    """The policy, its way of playing and its score."""
    if not (folder / SETTINGS).is_file():
        raise EntityError(f"{folder} is not a player's folder: it has no {SETTINGS}.")
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        if settings["format"] > FORMAT:
            raise EntityError(
                f"{folder} has format {settings['format']}, but this release reads {FORMAT}. Upgrade entity-marl."
            )
        with safetensors.safe_open(folder / WEIGHTS, "pt") as file:
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
            saved_with = json.loads(file.metadata()["settings"])
        if any(settings[key] != saved_with[key] for key in ("spec", "network", "options", "kind")):
            raise EntityError(f"{folder}'s {SETTINGS} and {WEIGHTS} don't belong together.")
        return _built(settings, weights).to(device), settings["play"], settings["score"]
    except (json.JSONDecodeError, KeyError, TypeError, SafetensorError, FileNotFoundError) as error:
        raise EntityError(f"{folder} is damaged: {error!r}") from error


def settings_of(policy: BaseEntityPolicy) -> dict[str, Any]:
    kind, known = next((kind, known) for kind, (known, _) in _KINDS.items() if isinstance(policy, known))
    base = next(each for each in known if isinstance(policy, each))
    for method in ("predict", "_predict", "choose", "act", "get_distribution"):
        own = getattr(type(policy), method, None)
        if own is not getattr(base, method, None) and not own.__module__.startswith("policies."):
            raise EntityError(f"{type(policy).__name__} has its own {method}, which a player's folder can't hold.")
    given = policy._get_constructor_parameters()
    defaults = network_options(policy.network, bool(policy.network_kwargs.get("recurrent")))
    return {
        "format": FORMAT,
        "kind": kind,
        "network": policy.network,
        "options": {name: option.default for name, option in defaults.items()} | policy.network_kwargs,
        "graph": {name: getattr(policy, name) for name in _OF_A_GRAPH if hasattr(policy, name)},
        "normalizes": policy.normalizer is not None,
        "scale_actions": given["scale_actions"],
        "spec": policy.raw_spec.to_dict(),
        "action_space": describe_actions(policy.action_space),
        "cast": policy.cast,
    }


def acting_weights(policy: BaseEntityPolicy) -> dict[str, th.Tensor]:
    weights = policy.acting_network.state_dict(prefix="actor.")
    for name in ("normalizer", "distribution"):
        if part := getattr(policy, name, None):
            weights |= part.state_dict(prefix=f"{name}.")
    return weights


def _built(settings: dict[str, Any], weights: dict[str, th.Tensor]) -> BaseEntityPolicy:
    if not is_imported(settings["network"]):
        raise EntityError(f"This player's network is {settings['network']}. If you trust that module, import it first.")
    spec = EntitySpec.from_dict(settings["spec"])
    action_space = action_space_from(settings["action_space"], spec)
    space = EntitySpace(spec, discrete=isinstance(action_space, Masked))
    with th.random.fork_rng([]):
        policy = _KINDS[settings["kind"]][1](
            space,
            action_space,
            lambda progress_remaining: 0.0,
            network=settings["network"],
            network_kwargs=settings["options"],
            normalize_obs=settings["normalizes"],
            scale_actions=settings["scale_actions"],
            scale_rewards=False,
            **{name: settings["graph"][name] for name in _OF_A_GRAPH if name in settings["graph"]},
        )
    expected = acting_weights(policy)
    if {name: each.shape for name, each in expected.items()} != {name: each.shape for name, each in weights.items()}:
        raise EntityError(f"The weights don't fit the network {settings['network']} with its options.")
    policy.load_state_dict(weights, strict=False)
    policy.cast = settings["cast"]
    return policy


def _readme(policy: BaseEntityPolicy, play: str, score: str | None) -> str:
    spec = policy.raw_spec
    lines = [f"own: {', '.join(spec.own)}"]
    lines += [f"{name}, {group.slots} slots: {', '.join(group.features)}" for name, group in spec.groups.items()]
    lines += [
        f"{name}, {link.source} to {link.target}: {', '.join(link.features)}" for name, link in spec.links.items()
    ]
    lines.append(f"actions: {', '.join(spec.action_names())}")
    loop = _TEAM_LOOP if spec.n_agents else _LONE_LOOP
    return _README.format(
        play=play,
        network=_as_text(policy.network),
        score=_as_text((score or "Not measured.") + (f"\n{IN_TURN}" if hears_teammates(policy.acting_network) else "")),
        spec=_as_text("\n".join(lines)),
        loop=loop,
    )


def _as_text(text: str) -> str:
    """An indented block, in which Markdown reads nothing."""
    return "\n".join(f"    {line}" for line in re.split(r"[\r\n]+", text))


_README = """\
# A trained player

It was made with entity-marl, and its play is {play}. Its network:

{network}

## Score

{score}

## What it saw and did in training

{spec}

## Playing

`env` is the game from `entity_envs.wrap` or `entity_envs.make`. Loading runs no code from this folder.

```python
import policies

player = policies.Player.load("path/to/this/folder")
observations, _ = env.reset()
player.reset()
{loop}
```
"""
_TEAM_LOOP = """\
while env.agents:
    observations, rewards, *_ = env.step(player.act(observations))"""
_LONE_LOOP = """\
terminated = truncated = False
while not (terminated or truncated):
    observations, reward, terminated, truncated, _ = env.step(player.act(observations))"""
