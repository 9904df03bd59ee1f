"""The settings of a run. This one class gives the flags, the keys of a TOML file and their defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any

from pydantic import Field

from entity_envs.history import MAX_FRAMES
from entity_envs.vector import MAX_WORLDS
from entity_marl.settings.code import listed
from entity_marl.settings.values import (
    MAX_EPISODES,
    MAX_STEPS,
    Pairs,
    Processes,
    checked,
    environment_options,
    mixed_options,
    validated,
    with_underscores,
)

TABLES = {"env_arg", "algo_arg", "net_arg", "policy_arg"}
LISTS = {"callback", "teams", "sides", "roles"}
MACHINE_SETTINGS = {
    *("workers", "worker_timeout", "check", "gif", "checkpoint_seconds", "device", "threads"),
    *("eval_every", "eval_share", "curve_episodes", "keep_replay", "compile", "processes"),
}
"""They say how a run is carried out, not what it learns."""


@dataclass(frozen=True)
class TrainConfig:
    """A setting left at None takes the learner's own value."""

    env: str = ""
    """An id from `entity-marl list`, package.module:factory or path/to/game.py:factory. Several, with commas
    between, make a mixture."""
    algo: str = "mappo"
    """The learner, or package.module:Class."""
    net: str = "auto"
    """The network. auto takes geo if the spec has a geometry, else hpn if it has sets, and else mlp."""
    steps: Annotated[int | None, Field(ge=1, le=MAX_STEPS)] = None
    """Steps of a world to train for (default: 200,000). One step moves all its agents."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the worlds, the weights and exploration."""
    label: str | None = None
    """The method's name in reports."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, such as N=6."""
    algo_arg: Pairs = field(default_factory=dict)
    """Arguments of the learner, such as learning_rate=1e-3."""
    net_arg: Pairs = field(default_factory=dict)
    """Options of the network, such as hidden_size=128."""
    policy_arg: Pairs = field(default_factory=dict)
    """Further policy_kwargs of the learner, such as critic_network=mlp."""
    mix: Pairs = field(default_factory=dict)
    """Options of the environment that differ between worlds, such as N=3,6,9. One policy trains on all."""
    curriculum: bool = False
    """Play the mixture's first variant most at first, and its last in the end."""
    teams: list[str] = field(default_factory=list)
    """The game's teams, each a name that it knows or the start of agents' names. Each trains a policy of its own.
    By default they are those that your game declares to `wrap`."""
    team_arg: Pairs = field(default_factory=dict)
    """Settings of one team alone, such as prey.algo=iql or prey.algo_arg.gamma=0.9."""
    opponent: str | None = None
    """Only the first team trains, against a run, a player, a zip, random or script. With --self-play it is only
    scored against it."""
    self_play: bool = False
    """One policy plays every team, against itself and its earlier selves."""
    pool: Annotated[int, Field(ge=0, le=10_000)] = 10
    """Earlier selves that self-play keeps, taken at even steps of the run."""
    sides: list[str] | None = None
    """The teams that the policy tells apart (default: in self-play all, unless the game says that they are alike)."""
    roles: list[str] = field(default_factory=list)
    """The starts of agents' names. Each role gets an actor of its own."""
    frames: Annotated[int, Field(ge=1, le=MAX_FRAMES)] = 1
    """Observations that an agent is shown, counting the present one."""
    last_action: bool = False
    """Also show an agent its last action."""
    frames_in_rows: bool = False
    """Put each earlier frame in the present rows even where a group isn't stable, as runs before format 3 did."""
    preset: str | None = None
    """Named settings: "paper" gives the papers' own form of the network, and for a Q-learner their settings."""
    init_from: str | None = None
    """A run, a player or a zip whose weights this one starts from. Its environment may have another size."""
    imitate: str | None = None
    """Clone this first, and go on from there: recorded episodes, a run, a player, a zip, or a package.module:name that
    is a function from a batch of observations to actions, or a class with SB3's predict."""
    worlds: Annotated[int | None, Field(ge=1, le=MAX_WORLDS)] = None
    """Worlds stepped together (default: for the team PPO 4 to 64, the more the longer the run)."""
    workers: Annotated[int | None, Field(ge=0, le=1024)] = None
    """Processes that share the worlds; with 0 they run in the main one."""
    processes: Processes = 1
    """Train one run in this many processes, each with its share of the worlds and, if there are any, its own GPU."""
    worker_timeout: Annotated[float, Field(gt=0)] = 600
    """Seconds after which a silent worker counts as hung."""
    normalize_obs: bool | None = None
    """Normalise each feature by its running mean and variance."""
    normalize_reward: bool | None = None
    """Scale rewards by the running deviation of returns. Reported returns are never scaled."""
    anneal: bool | None = None
    """Lower the learning rate linearly to zero."""
    warmup: Annotated[float | None, Field(ge=0, le=1)] = None
    """The share of the run over which the learning rate rises from zero (default: 0.1 with --init-from, else 0)."""
    eval_episodes: Annotated[int, Field(ge=0, le=MAX_EPISODES)] = 200
    """Fresh episodes on which the trained team is scored."""
    eval_every: Annotated[int | None, Field(ge=0)] = None
    """Steps between evaluations during training, or 0 for none (default: up to 20 a run, within --eval-share)."""
    eval_share: Annotated[float | None, Field(gt=0)] = None
    """They are skipped where they would play more than this share of training's steps (default: 0.1, unless
    --eval-every is given)."""
    curve_episodes: Annotated[int | None, Field(ge=1, le=MAX_EPISODES)] = None
    """Episodes in each of those evaluations (default: 16, or --eval-episodes if that is less)."""
    callback: list[str] = field(default_factory=list)
    """SB3 callbacks, each the package.module:name of a function or class that makes one."""
    gif: bool = True
    """Record the trained team."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 300
    """Time between checkpoints. One is also written after each tenth of the run."""
    keep_replay: bool | None = None
    """Keep the replay in the last checkpoint, so that an extension goes on with it (default: true)."""
    device: str = "auto"
    """A torch device; auto takes a GPU if there is one."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    """Torch's CPU threads."""
    check: bool = True
    """Play a few random steps of a package.module:factory before training, and name any fault."""
    compile: bool = False
    """Act through torch.compile, and on a GPU through CUDA graphs. Updates stay eager."""

    @staticmethod
    def from_dict(settings: Mapping[str, Any]) -> "TrainConfig":
        """The caller's own settings. `resolve` validates the options of the learner and the network."""
        return TrainConfig.parse(settings).with_game_options()

    @staticmethod
    def parse(settings: Mapping[str, Any]) -> "TrainConfig":
        """Validate the keys, and import nothing. The options in the tables stay as they are spelled."""
        settings = with_underscores(settings)
        if isinstance(settings.get("env"), list):
            settings["env"] = ",".join(map(str, settings["env"]))
        for key in LISTS:
            if isinstance(settings.get(key), str):
                settings[key] = [settings[key]]
        config = checked(TrainConfig, settings)

        net_arg = dict(config.net_arg)
        for name in net_arg.keys() & {"recurrent", "relations"}:  # They decide other options and their defaults.
            net_arg[name] = validated(name, net_arg[name], bool)
        return replace(config, net_arg=net_arg, teams=_names_in(config.teams), roles=_names_in(config.roles))

    def with_game_options(self) -> "TrainConfig":
        """With `env_arg` and `mix` in the types that the game takes. It imports a user's factory to read those."""
        if not self.env:  # The shared part of a sweep file, say.
            return self
        env_arg = environment_options(self.env, self.env_arg)
        return replace(self, env_arg=env_arg, mix=mixed_options(self.env, self.mix))

    def to_dict(self) -> dict[str, Any]:
        return {setting.name: getattr(self, setting.name) for setting in fields(TrainConfig)}

    def variants(self) -> list[tuple[str, dict[str, Any]]]:
        """Each environment with each of the mixture's options."""
        mixture = [dict(zip(self.mix, values, strict=True)) for values in zip(*self.mix.values(), strict=True)]
        variants = []
        for env in listed(self.env):
            for options in mixture or [{}]:
                variants.append((env, self.env_arg | options))
        return variants

    def with_few_worlds(self, each: int = 1) -> "TrainConfig":
        """To play with: at least one world of each variant, and no more than `each` or than training has."""
        n_variants = len(self.variants())
        worlds = max(min(self.worlds or 1, each * n_variants), n_variants)
        return replace(self, self_play=False, curriculum=False, worlds=worlds)


def _names_in(texts: list[str]) -> list[str]:
    """Each text may hold several, with commas between."""
    return [name for text in texts for name in listed(text)]


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Settings in rising order of priority. None sets nothing, and tables of settings merge at every depth."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if key in ("env_arg", "mix") and isinstance(value, dict) and isinstance(result.get(key), dict):
                # A dict in these is one option's value, and only the game knows what its parts mean.
                result[key] = result[key] | value
            elif value is not None:
                result[key] = _laid_over(result.get(key), value)
    return result


def _laid_over(lower: Any, upper: Any) -> Any:
    """Inside a table, None is a value like any other."""
    if not isinstance(upper, dict):
        return upper
    table = dict(lower) if isinstance(lower, dict) else {}
    for key, value in upper.items():
        table[key] = _laid_over(table.get(key), value)
    return table
