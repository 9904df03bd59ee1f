"""The learners that `--algo` names, and the settings that each takes."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Annotated, Any, Literal, Union

from gymnasium import spaces
from pydantic import Field
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm

import policies
from entity_envs import EntityError
from entity_marl.settings import defaults
from entity_marl.settings.code import load
from entity_marl.settings.toml import is_plain
from entity_marl.settings.values import Count, members_of, parameters_of
from policies.defaults import POLICY_DEFAULTS
from policies.forms import USUAL_FORMS
from policies.networks.registry import options_of
from policies.sb3.dqn import EntityDQNPolicy
from policies.team.common.settings import Fraction

# Set by the run itself, or not a plain value.
_NOT_SETTINGS = {
    *("policy", "env", "policy_kwargs", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model"),
    *("rollout_buffer_class", "rollout_buffer_kwargs", "replay_buffer_class", "replay_buffer_kwargs"),
    *("anneal", "use_sde", "sde_sample_freq", "stats_window_size", "optimize_memory_usage"),
}
_CHOICES = (spaces.Discrete, spaces.MultiDiscrete)
_SIZES = ("n_steps", "batch_size", "n_minibatches", "buffer_size", "train_freq", "steps_per_episode")

_LARGEST_FLOAT32 = 3.4e38
_Positive = Annotated[float, Field(gt=0, lt=_LARGEST_FLOAT32)]
_Weight = Annotated[float, Field(ge=0, lt=_LARGEST_FLOAT32)]
# SB3 checks few of its arguments. A team learner's annotations hold their own limits.
_SB3_NUMBERS: dict[str, Any] = {
    **dict.fromkeys(("gamma", "gae_lambda", "tau", "exploration_initial_eps", "exploration_final_eps"), Fraction),
    **dict.fromkeys(("learning_rate", "clip_range", "clip_range_vf", "max_grad_norm", "target_kl"), _Positive),
    **dict.fromkeys(("rms_prop_eps", "exploration_fraction"), _Positive),
    **dict.fromkeys(("ent_coef", "vf_coef"), _Weight),
    **dict.fromkeys(("n_steps", "batch_size", "n_epochs", "buffer_size", "train_freq"), Count),
    "target_update_interval": Count,
    "learning_starts": Annotated[int, Field(ge=0)],
    "gradient_steps": Count | Literal[-1],
}


@dataclass(frozen=True)
class Algorithm:
    """A learner, and values for the keys of a config.

    :param presets: values that replace all others, by the name that `--preset` takes
    :param recurrent: whether it can train a network with memory
    :param stock_actions: the kinds of action space that it can train, if it is one of SB3's
    :param ours: whether it is one of our learners or extends one, so that we know what its arguments mean
    """

    learner: type[BaseAlgorithm]
    summary: str
    defaults: Mapping[str, Any]
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: defaults.PRESETS)
    policy: Any = "EntityPolicy"
    recurrent: bool = False
    stock_actions: tuple[type[spaces.Space], ...] = (spaces.Discrete,)
    ours: bool = True

    @property
    def for_teams(self) -> bool:
        return issubclass(self.learner, policies.TeamAlgorithm)

    @property
    def action_spaces(self) -> tuple[type[spaces.Space], ...]:
        return getattr(self.learner, "action_spaces", self.stock_actions)

    @property
    def forms(self) -> frozenset[str]:
        return getattr(self.learner, "forms", USUAL_FORMS)

    def settings(self) -> dict[str, inspect.Parameter]:
        """What `--algo-arg` may set: the learner's own arguments, with their types and defaults."""
        settings = {name: option for name, option in _arguments_of(self.learner).items() if name not in _NOT_SETTINGS}
        if not self.for_teams:
            for name in settings.keys() & _SB3_NUMBERS:
                settings[name] = _taking(_SB3_NUMBERS[name], settings[name])
        return settings

    def sizes(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of its arguments that are known to say how much it collects and stores."""
        return {name: arguments[name] for name in _SIZES if self.ours and arguments.get(name)}

    def policy_settings(self) -> dict[str, inspect.Parameter]:
        """What `--policy-arg` may set: the scales of actions and rewards, and a team policy's critic and mixer."""
        kind = inspect.Parameter.KEYWORD_ONLY
        settings = {
            name: inspect.Parameter(name, kind, default=POLICY_DEFAULTS[name], annotation=bool)
            for name in ("scale_actions", "scale_rewards")
        }
        team_policy = getattr(self.learner, "team_policy", None)
        return settings | (options_of(team_policy.build) if team_policy else {})

    def of_the_class(self) -> dict[str, Any]:
        """The keys of a config whose defaults are those of the learner's own class."""
        values = {
            "normalize_obs": POLICY_DEFAULTS["normalize_obs"],
            "net_arg": getattr(self.learner, "network_defaults", {}),
        }
        if issubclass(self.learner, policies.TeamAlgorithm):
            values["anneal"] = self.learner.settings_class.anneal
        return values


def _taking(number: Any, parameter: inspect.Parameter) -> inspect.Parameter:
    """The parameter, with that type in place of any int or float that it takes."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = float | None
    members = [number if member in (int, float) else member for member in members_of(annotation)]
    return parameter.replace(annotation=Union[*members])


def _arguments_of(learner: Any) -> dict[str, inspect.Parameter]:
    """Those whose default a run can record. A user's subclass may name only what it adds, and pass on the rest."""
    parameters: dict[str, inspect.Parameter] = {}
    for owner in learner.__mro__:
        if "__init__" not in vars(owner):
            continue
        named = parameters_of(learner.settings_class if owner is policies.TeamAlgorithm else owner.__init__)
        parameters = {**named, **parameters}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values()):
            break
    return {name: parameter for name, parameter in parameters.items() if is_plain(parameter.default)}


_q_learner = partial(Algorithm, defaults=defaults.Q, presets=defaults.Q_PRESETS, recurrent=True)
_q_variant = partial(Algorithm, defaults=defaults.Q, recurrent=True)
_stock = partial(Algorithm, policy=policies.EntityPolicy, stock_actions=(*_CHOICES, spaces.Box))

ALGORITHMS = {
    "ppo": _stock(PPO, "SB3's PPO, one policy shared by the team", defaults.PPO),
    "maskable-ppo": Algorithm(
        MaskablePPO,
        "sb3-contrib's MaskablePPO",
        defaults.PPO,
        policy=policies.MaskableEntityPolicy,
        stock_actions=_CHOICES,
    ),
    "a2c": _stock(A2C, "SB3's A2C", defaults.A2C),
    "dqn": Algorithm(policies.MaskedDQN, "SB3's DQN, with action masks", defaults.DQN),
    "ippo": Algorithm(policies.IPPO, "PPO for teams, feed-forward or recurrent", defaults.TEAM, recurrent=True),
    "mappo": Algorithm(policies.MAPPO, "IPPO with a central critic; the default", defaults.MAPPO, recurrent=True),
    "iql": _q_learner(policies.IQL, "independent Q-learning"),
    "vdn": _q_learner(policies.VDN, "Q-values summed over the team"),
    "qmix": _q_learner(policies.QMIX, "Q-values mixed monotonically, given the state"),
    "set-qmix": _q_learner(policies.SetQMIX, "QMIX for any order and number of agents"),
    "qplex": _q_learner(policies.QPLEX, "duplex duelling, for values that aren't monotonic"),
    "pqn": Algorithm(policies.PQN, "VDN from parallel worlds, with no replay", defaults.TEAM, recurrent=True),
    "dcg": _q_variant(policies.DCG, "pairwise payoffs; the team chooses together"),
    "casec": _q_variant(policies.CASEC, "DCG that chooses on a sparse graph"),
    "cds": _q_variant(policies.CDS, "QMIX with a head for each agent, and a reward for diversity"),
    "maddpg": Algorithm(policies.MADDPG, "a critic on the set of observation-action pairs", defaults.MADDPG),
}


def find_algorithm(name: str) -> Algorithm:
    """One of `ALGORITHMS`, or a user's "package.module:Class"."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    found = load(name)
    bases = (policies.Learner, policies.TeamAlgorithm, PPO, A2C, DQN, MaskablePPO)
    if not (isinstance(found, type) and issubclass(found, bases)):
        raise EntityError(f"{name} must extend policies.Learner, a team learner, or SB3's PPO, A2C or DQN.")
    return _users_algorithm(found)


@cache
def _users_algorithm(found: Any) -> Algorithm:
    """It takes the defaults of the learner that it extends, but for those that it sets itself."""
    learner: Any = policies.TeamAlgorithm.of(found) if issubclass(found, policies.Learner) else found
    parent = _extended_by(found) or Algorithm(learner, "", defaults.TEAM, recurrent=True, ours=False)
    own = replace(parent, learner=learner)
    theirs = {name: option.default for name, option in parent.settings().items()}
    kept = {name for name, option in own.settings().items() if name in theirs and theirs[name] == option.default}
    algo_arg = {name: value for name, value in own.defaults["algo_arg"].items() if name in kept}
    return replace(own, defaults={**own.defaults, "algo_arg": algo_arg})


def _extended_by(found: type) -> Algorithm | None:
    """The nearest of our algorithms among the bases of a class, which may be an algorithm or a team's learner."""
    by_class: dict[type, Algorithm] = {DQN: replace(ALGORITHMS["dqn"], policy=EntityDQNPolicy)}
    for algorithm in ALGORITHMS.values():
        by_class[algorithm.learner] = algorithm
        if issubclass(algorithm.learner, policies.TeamAlgorithm):
            by_class[algorithm.learner.learner_class] = algorithm
    for base in found.__mro__:
        if base in by_class:
            return by_class[base]
    return None
