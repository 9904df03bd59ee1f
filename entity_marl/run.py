"""Runs, from any script."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from entity_envs import EntityError
from entity_envs.registry import is_factory_id
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.isolation import own_randomness, using_threads
from entity_marl.models import make_worlds
from entity_marl.opponents import opponents_of
from entity_marl.restoring import config_on
from entity_marl.score import Score
from entity_marl.settings.code import is_code, named, named_player
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import admit, for_playing, names_in, texts_in, without_game
from entity_marl.settings.resolving import resolve
from entity_marl.settings.teams import NOT_A_RUN, RIVALS, led_by, usual_opponent
from entity_marl.settings.toml import as_in_a_file
from entity_marl.settings.values import Episodes, Processes, Seed, validated
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, read_metrics
from entity_marl.store.players import SavedPlayer, open_trained
from entity_marl.trained import Trained
from entity_marl.training import loop
from entity_marl.training.attendant import Attendant
from policies import Player, export_onnx

Environment = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
Which = Literal["latest", "best"]

_log = logging.getLogger(__name__)


def train(env: Environment, *, out: str | Path | None = None, callback: Any = None, **settings: Any) -> "Run":
    """Train a team, score it, and draw its learning curve and a GIF.

    :param env: an id, "package.module:factory", "path/to/game.py:factory", or the factory itself. A list of these
        makes a mixture.
    :param out: the run's folder, which must be new or empty (default: a new one under runs/)
    :param callback: an SB3 callback, a function that makes one, its "package.module:name", or a list of these
    :param settings: the keys of a config file. `algo` may be a class, and `imitate` a function or a player.
    """
    callbacks = _listed(callback)
    names, objects = ([each for each in callbacks if isinstance(each, str) == text] for text in (True, False))
    code = {"env": named(env), "algo": named(settings.get("algo", TrainConfig.algo)), "callback": names}
    if imitate := settings.pop("imitate", None):
        code["imitate"] = named_player(imitate)
    config = TrainConfig.from_dict({"workers": 0} | as_in_a_file(settings) | code)
    run = Run.made_with(config, loop.train(config, None if out is None else Path(out), Attendant(), objects).path)
    run._callbacks = callbacks
    run._teachers = [config.imitate] if config.imitate else []
    return run


class Run:
    """A run's folder. Code that the folder names is imported only if you name it again.

    A player's folder, a shipped player or a model's zip opens too, to be scored or exported.

    :param env: the environment to play or resume on (default: the run's). A factory must be given again.
    :param env_arg: options of the environment, over the run's
    :param team: the team to score, play or export, in a game of several (default: the first)
    :param algo: the run's learners, if they are your own
    :param net: the run's networks, if they are your own "package.module:name"
    :param device: a torch device (default: a GPU if there is one, and the run's own for `resume`)
    """

    def __init__(
        self,
        path: str | Path,
        *,
        env: Environment | None = None,
        env_arg: Mapping[str, Any] | None = None,
        team: str | None = None,
        algo: str | type | Sequence[str | type] = (),
        net: str | Sequence[str] = (),
        device: str | None = None,
    ) -> None:
        self.path = Path(path)
        self._folder = open_trained(self.path)
        self._env, self._env_arg, self._team = env, dict(env_arg or {}), team
        self._code = [named(each) for each in (*_listed(algo), *_listed(net))]
        self._device = device and str(device)
        self._callbacks: list[Any] | None = None
        self._teachers: list[str] = []

    @classmethod
    def made_with(cls, config: TrainConfig, path: Path) -> "Run":
        """The run of a config that the caller wrote, so that nothing has to be named again.

        :meta private:
        """
        names = [*names_in([config]), *texts_in([config.env_arg, config.mix])]
        return cls(path, env=config.env, net=names, device=config.device)

    def __repr__(self) -> str:
        return f"Run({os.fspath(self.path)!r})"

    @property
    def config(self) -> TrainConfig:
        """Every setting, defaults included, as attributes."""
        return (self._folder_of(self._team) if self._team else self._folder).config()

    @property
    def metrics(self) -> list[Row]:
        """The rows of metrics.csv, as dicts. A row lacks the figures that weren't measured at its step.

        Where several teams learn, they are the rows of `team`.
        """
        file = self._folder_of(self._team).metrics_file
        return read_metrics(file) if file.exists() else []

    @property
    def finished(self) -> bool:
        """Whether the run has been trained and scored."""
        return self._folder.finished

    @property
    def score(self) -> dict[str, Any] | None:
        """The figures that the run ended with, beside those of random play, as evaluation.json holds them."""
        return self._folder_of(self._team).evaluation()

    def evaluate(
        self,
        episodes: int = 200,
        *,
        env: Environment | None = None,
        env_arg: Mapping[str, Any] | None = None,
        mix: Mapping[str, Any] | None = None,
        team: str | None = None,
        opponent: "str | Path | Run | None" = None,
        seed: int | None = None,
        stochastic: bool | None = None,
        checkpoint: Which = "latest",
        video: str | Path | None = None,
        attention: bool = False,
    ) -> Score:
        """Score the team on fresh episodes. Every call gives the same score.

        :param episodes: on a mixture, of each variant
        :param env: another environment with the same features
        :param env_arg: options of the environment, such as another size
        :param mix: options that differ between worlds, such as {"N": [6, 12]}
        :param team: the team that is scored. A run that has one policy plays as that team.
        :param opponent: a run, "random" or "script" (default: what the team was scored against at the run's end)
        :param seed: chooses the episodes, none of which any run trains on (default: the run's seed)
        :param stochastic: whether `mean_return` is of sampled actions or of greedy ones (default: the way that did
            better in the run's own tests)
        :param checkpoint: "best" takes the weights that scored highest during training
        :param video: also record a few episodes in this .gif or .mp4 file
        :param attention: in that video, also draw the weight that an agent gives each row
        """
        if attention and not video:
            raise EntityError("Attention is drawn in a video: name one too, as in --video team.gif")
        episodes, seed = validated("episodes", episodes, Episodes), validated("seed", seed, Seed)
        trained = self._trained(checkpoint, team, opponent, env, env_arg, mix)
        with using_threads(trained.config.threads):
            if stochastic is None:
                trained = trained.with_play_chosen(episodes)
            else:
                trained = trained.played("sampled" if stochastic else "greedy")
            if video:
                trained.record(Path(video), seed, attention)
                _log.info(f"Video: {video}")
            return trained.score(episodes, seed)

    def model(self, env: VecEnv | None = None, *, team: str | None = None, checkpoint: Which = "latest") -> Any:
        """The trained SB3 model. Its `predict` takes raw observations.

        Its `play` is the way that tested better, so pass `deterministic=model.play == "greedy"` to `predict`.

        :param env: worlds from `make_vec`, at any size that the network fits (default: one of the run's own)
        """
        if env is not None and getattr(unwrap_vec_normalize(env), "norm_obs", False):
            raise EntityError("A run's model normalises observations itself. Give it worlds without EntityNormalize.")
        if env is None:
            trained = self._trained(checkpoint, team)
        else:
            folder = self._folder_of(team or self._team)
            trained = Trained.read(folder, self._resolved(admit(without_game(folder.config()), self._code)), checkpoint)
        with own_randomness(trained.config.seed):
            if env is None:
                env = trained.seat(make_worlds(replace(trained.config.with_few_worlds(), workers=0)))
            entity_vec_env(env)
            return trained.model(env)

    def player(self, *, team: str | None = None, checkpoint: Which = "latest") -> Player:
        """The trained policy, to play in a loop of your own or to `save`. It plays the way that tested better."""
        trained = self._trained(checkpoint, team)
        with own_randomness(trained.config.seed):
            worlds = make_worlds(replace(trained.config.with_few_worlds(), workers=0))
        with closing(worlds):
            player = trained.player_on(worlds)
        folder = self._folder_of(team or self._team)
        if isinstance(folder, SavedPlayer):
            player.score = folder.player.score
        elif (score := folder.evaluation()) and checkpoint == "latest":
            player.score = _summary_of(score)
        player.policy.cast["game"] = _game_of(trained)
        return player

    def export(
        self,
        path: str | Path | None = None,
        *,
        team: str | None = None,
        checkpoint: Which = "latest",
        format: Literal["onnx", "player"] = "onnx",
    ) -> Path:
        """Write the actor, by default to actor.onnx or player/ in the team's folder. It takes raw observations.

        :param format: "player" gives the folder that `policies.Player.load` and every command open
        """
        is_onnx = validated("format", format, Literal["onnx", "player"]) == "onnx"
        if not path:
            self._folder.refuse_links()
        path = Path(path or self._folder_of(team or self._team).path / ("actor.onnx" if is_onnx else "player"))
        player = self.player(team=team, checkpoint=checkpoint)
        if is_onnx:
            export_onnx(player, path)
        else:
            player.save(path)
        _log.info(f"The exported actor plays with {player.play} actions.")
        return path

    def resume(
        self, steps: float | None = None, *, callback: Any = None, processes: int | None = None, imitate: Any = ()
    ) -> "Run":
        """Go on from the last checkpoint to the run's end, and return the run.

        :param steps: extend the run, finished or not, to this many steps in all. The length at which it had
            finished takes an interrupted extension back.
        :param callback: as for `train` (default: what `train` was given, if it returned this object)
        :param processes: another number than the run's, with which its episodes start afresh
        :param imitate: until the imitation has faded, the run's teacher if it is code, or the new place of its files
        """
        callbacks = self._callbacks if callback is None else _listed(callback)
        loop.resume(*self.to_resume(processes, imitate), Attendant(), callbacks, steps)
        return self

    def to_resume(self, processes: int | None = None, imitate: Any = ()) -> tuple[RunFolder, list[TrainConfig]]:
        """The whole run, and the settings of each team that learns in it.

        :meta private:
        """
        self._folder.refuse_links()
        run, teams = self._folder.whole(), []
        given = [*self._teachers, *map(named_player, _listed(imitate))]
        for folder in run.learning_folders():
            recorded = folder.config()
            # The callbacks are the caller's to give again.
            config = self._config_on(
                replace(recorded, callback=[], imitate=None, device=self._device or recorded.device)
            )
            config = replace(self._resolved(config), device=config.device, imitate=_source(recorded.imitate, given))
            if config.variants() != recorded.variants():
                raise EntityError(
                    "A run resumes on its own environment. For another, use: entity-marl train --init-from"
                )
            teams.append(replace(config, processes=validated("processes", processes or config.processes, Processes)))
        return run, teams

    def _folder_of(self, team: str | None) -> RunFolder:
        if team is None:
            return self._folder.of(None)
        config = self._folder.config()
        team = led_by(config, team).teams[0]
        return self._folder.of(team) if config.teams[:1] == [team] else self._folder.whole().of(team)

    def _trained(self, checkpoint: Which, team: str | None, opponent: Any = None, *where: Any) -> Trained:
        folder, code = self._folder_of(team := team or self._team), self._code
        recorded = folder.config()
        config = self._config_on(for_playing(recorded), *where)
        if isinstance(opponent, Run):
            code, opponent = (
                [*code, *opponent._code],
                opponent._folder_of(opponent._team).path if opponent._team else opponent.path,
            )
        if not config.env:
            raise EntityError(f"{folder.path} doesn't say which environment it is for. Give --env.")
        config = replace(led_by(config, team) if team else config, self_play=False)
        if config.teams[:1] != recorded.teams[:1]:  # The run's own opponent plays this very team.
            config = replace(config, opponent=usual_opponent(config))
        config = self._resolved(replace(config, opponent=str(opponent)) if opponent else config)
        if config.opponent == RIVALS != recorded.opponent:
            raise EntityError(f"Only one team learned in {folder.path}, so it has no rivals.")
        own_copy = not opponent or config.opponent in NOT_A_RUN
        opponent_of = opponents_of(config, code, folder if own_copy else None)
        return replace(Trained.read(folder, config, checkpoint), opponent_of=opponent_of)

    def _config_on(self, config: TrainConfig, env: Any = None, env_arg: Any = None, mix: Any = None) -> TrainConfig:
        env, options = env or self._env, as_in_a_file(self._env_arg | dict(env_arg or {}))
        names = [*self._code, self._device or "auto"]
        return config_on(config, names, env and named(env), options, mix or {})

    def _resolved(self, config: TrainConfig) -> TrainConfig:
        return replace(resolve(config, recorded=True), device=self._device or "auto")


def _source(recorded: str | None, given: list[str]) -> str | None:
    """What a run goes on imitating. Code counts only if it is named again, and moved files may be named anew."""
    if recorded and is_code(recorded):
        return next((name for name in given if name == recorded), None)
    files = [name for name in given if not is_code(name)]
    return files[-1] if recorded and files and recorded not in files and not Path(recorded).exists() else recorded


def _summary_of(score: Mapping[str, Any]) -> str:
    wins = "" if score.get("win_rate") is None else f", win rate {score['win_rate']:.1%}"
    random = f". Random play scores {score['random_return']:.2f}" if "random_return" in score else ""
    return f"Mean return {score['mean_return']:.2f}{wins} over {score['episodes']} episodes of {score['env']}{random}"


def _game_of(trained: Trained) -> dict[str, Any]:
    """For a player's folder, which others get. So it names only a built-in game, and no path or code of yours."""
    game: dict[str, Any] = {"steps": trained.checkpoint["metrics"]["steps"]}
    config = trained.config
    env, options = config.variants()[-1]
    if is_factory_id(env) or not all(isinstance(value, bool | int | float | str | None) for value in options.values()):
        return game
    opponent = usual_opponent(replace(config, env=env)) if config.teams else None
    return game | {"env": env, "env_arg": options, "teams": config.teams, "opponent": opponent}


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
