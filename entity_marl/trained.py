"""Playing with trained weights, on worlds and in a model of their own."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError, EntitySpec
from entity_envs.spaces import EntitySpace, resized_actions
from entity_envs.vector.additions import Additions
from entity_envs.vector.playing import RANDOM
from entity_envs.vector.vec_env import EntityVecEnv, entity_vec_env
from entity_envs.vector.worlds import Worlds, WorldsInfo
from entity_marl.isolation import own_randomness
from entity_marl.models import make_player, make_worlds
from entity_marl.score import Play, Score, better_play
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.values import validated
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from entity_marl.store.folder import RunFolder
from entity_marl.store.migrations import FORMAT, chooses_play
from entity_marl.store.players import SavedPlayer
from entity_marl.video import check_video_path, record_team
from policies import Player, evaluate
from policies.evaluation import Evaluation
from policies.player.player import holds
from policies.transfer import Carried, put_weights

EVALUATION_SEED = 2**32
"""Added to a seed, it gives worlds that no run trains on."""
TEST_SEED = 2**96
"""Added to a run's seed, it gives the worlds of its own tests, on which it is neither trained nor finally scored."""
_EPISODES_TO_CHOOSE_PLAY = 64
_LONGEST_RANDOM_EPISODE = 1000
"""Or ten times the trained team's mean, if that is more. Random play may never reach a goal that ends the episode."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """
    :param config: names the learner, and the environment to play on
    :param spec: of the environment that the weights were trained on
    :param opponent_of: who plays each other team
    :param first_format: the run format in which their training began
    """

    config: TrainConfig
    checkpoint: Checkpoint
    spec: EntitySpec
    finished: bool = False
    opponent_of: "OpponentOf" = lambda team: None
    first_format: int = FORMAT

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", replace(self.config, sides=list(self.spec.sides)))

    @classmethod
    def read(cls, run: RunFolder, config: TrainConfig, which: str = "latest") -> "Trained":
        spec = run.spec()
        if isinstance(run, SavedPlayer):
            return cls(config, run.checkpoint(), spec, finished=True)
        if validated("checkpoint", which, Literal["latest", "best"]) == "latest":
            if (checkpoint := Checkpoints(run.checkpoint_folder).latest()) is None:
                state = "has lost its checkpoint" if run.finished else "has no checkpoint yet"
                raise EntityError(f"{run.path} {state}.")
        elif not run.best_file.exists():
            raise EntityError(f"{run.path} has no best checkpoint: it wasn't scored during training (--eval-every).")
        elif (checkpoint := read_checkpoint(run.best_file)) is None:
            raise EntityError(f"{run.best_file} is damaged.")
        finished = run.finished or checkpoint["metrics"]["steps"] >= (config.steps or 0)
        return cls(config, checkpoint, spec, finished, first_format=run.record()["first_format"])

    @property
    def play(self) -> Play:
        return self.checkpoint.get("play") or "greedy"

    def played(self, play: Play | None) -> "Trained":
        return replace(self, checkpoint=self.checkpoint | {"play": play})

    def with_play_chosen(self, episodes: int) -> "Trained":
        """Weights that were never tested play the run's test episodes both ways, at most `episodes` of them.

        A score is of other episodes, or it would be the luckier of two.
        """
        if self.checkpoint.get("play") or not chooses_play(self.first_format):
            return self
        episodes = min(episodes, _EPISODES_TO_CHOOSE_PLAY)
        seed = TEST_SEED + self.config.seed
        with closing(self.worlds(episodes)) as worlds:
            if not self.player_on(worlds).policy.stochastic:
                return self.played("greedy")
            test = self.score_on(worlds, episodes, seed)
        return self.played(better_play(test.greedy_return, test.sampled_return))

    def put_into(self, model: Any) -> Carried:
        return put_weights(model, self.checkpoint["policy"], self.spec, self.checkpoint["normalizer"])

    def model(self, worlds: VecEnv) -> Any:
        """Its `predict` takes raw observations, and its `play` names the way of playing."""
        model = make_player(self.config, worlds, self.checkpoint["normalizer"])
        self.put_into(model).require_whole_actor()
        model.play = self.play if model.policy.stochastic else "greedy"
        return model

    def player_on(self, worlds: VecEnv) -> Player:
        """For the team in the seats."""
        batch = entity_vec_env(worlds)
        player = self._player(batch.info, mixed=len(batch.parts) > 1)
        player.policy.cast = batch.observation_space.cast | {"padded": player.policy.cast["padded"]}  # type: ignore[attr-defined]
        return player

    def opponent(self, team: WorldsInfo) -> Player:
        """For one of the other teams. A stochastic policy samples, unless greedy play tested better."""
        player = self._player(team, mixed=False)
        player.play = self.checkpoint.get("play") or "sampled"
        return player

    def _player(self, team: WorldsInfo, *, mixed: bool) -> Player:
        info = Additions.like(self.spec, team).info
        space = info.observation_space
        padded = (
            self.checkpoint.get("padded") and not self.spec.differences(space.spec) and holds(self.spec, space.spec)
        )
        if padded:  # It takes every variant at the size, and between the walls, of the whole mixture.
            discrete = "action_mask" in space.spaces
            info = replace(
                info,
                agents=list(range(self.spec.n_agents or 1)),
                observation_space=EntitySpace(self.spec, discrete=discrete),
                action_space=resized_actions(info.action_space, self.spec),
                role_of={},
            )
        with own_randomness(self.config.seed):
            player = Player.of(self.model(EntityVecEnv(_Unplayed(info))))
        player.policy.cast["padded"] = bool(padded or (mixed and player.policy.can_be_fed))
        return player

    def seat(self, worlds: VecEnv) -> VecEnv:
        return seat_opponents(worlds, self.opponent_of)

    def worlds(self, episodes: int) -> VecEnv:
        """As many as training had, if there are episodes for all."""
        with own_randomness(EVALUATION_SEED + self.config.seed):
            worlds = make_worlds(self.config.with_few_worlds(episodes))
        worlds.action_space = deepcopy(worlds.action_space)  # It holds a generator, and a game's worlds may share it.
        return worlds

    def score(self, episodes: int, seed: int | None = None) -> Score:
        with closing(self.worlds(episodes)) as worlds:
            return self.score_on(worlds, episodes, self._fresh(seed))

    def score_beside_random(self, episodes: int) -> Score:
        """Random play gets the same episodes, against the same opponents."""
        seed = self._fresh(None)
        with closing(self.worlds(episodes)) as worlds:
            score = self.score_on(worlds, episodes, seed)
            longest = max(_LONGEST_RANDOM_EPISODE, 10 * round(score.mean_length))
            worlds.seed(seed)
            try:
                with own_randomness(seed):
                    return score.beside(evaluate(RANDOM, worlds, score.episodes, max_episode_steps=longest))
            except EntityError as error:
                _log.info(f"Random play has no score. {error}")
                return score

    def score_on(self, worlds: VecEnv, episodes: int, seed: int) -> Score:
        """A stochastic policy plays the same episodes twice: greedily, and sampling. Each variant gets `episodes`."""

        def play(deterministic: bool) -> Evaluation:
            worlds.seed(seed)
            with own_randomness(seed):
                return evaluate(player, worlds, episodes * len(entity_vec_env(worlds).parts), deterministic)

        player = self.player_on(self.seat(worlds))
        greedy = play(deterministic=True)
        sampled = play(deterministic=False) if player.policy.stochastic else None
        variants: dict[str, Evaluation] = {}
        for name, (env, options) in zip(greedy.variants, self.config.variants(), strict=False):
            variants[name] = self._scored(greedy.variants[name], sampled and sampled.variants[name], env, options)
        return replace(self._scored(greedy, sampled, self.config.env, self.config.env_arg), variants=variants)

    def _scored(self, greedy: Evaluation, sampled: Evaluation | None, env: str, options: dict[str, Any]) -> Score:
        play = self.play if sampled else "greedy"
        headline = sampled if sampled and play == "sampled" else greedy
        return Score(
            **vars(headline),
            env=str(env),
            env_arg=options,
            checkpoint_steps=self.checkpoint["metrics"]["steps"],
            finished=self.finished,
            play=play,
            greedy_return=greedy.mean_return,
            greedy_win_rate=greedy.win_rate,
            greedy_sum_return=greedy.sum_return,
            sampled_return=sampled.mean_return if sampled else None,
            sampled_win_rate=sampled.win_rate if sampled else None,
            sampled_sum_return=sampled.sum_return if sampled else None,
            team=next(iter(self.config.teams), None),
            opponent=self.config.opponent,
        )

    def record(self, path: Path, seed: int | None = None, with_attention: bool = False) -> None:
        """Of a mixture, the last variant."""
        check_video_path(path)
        env, options = self.config.variants()[-1]
        config = replace(self.config, env=env, env_arg=options, mix={})
        with own_randomness(seed := self._fresh(seed)):
            with closing(make_worlds(replace(self.config, workers=0).with_few_worlds())) as worlds:
                player = self.player_on(worlds)
            record_team(player, config, seed, path, with_attention, self.seat)

    def _fresh(self, seed: int | None) -> int:
        return EVALUATION_SEED + (self.config.seed if seed is None else seed)


OpponentOf = Callable[[str], Trained | None]
"""From a team's name to who plays it, or None if it acts at random."""


def seat_opponents(worlds: VecEnv, opponent_of: OpponentOf) -> VecEnv:
    """Give the other teams in these worlds their players."""
    for part in entity_vec_env(worlds).parts:
        for team, info in part.info.others.items():
            if opponent := opponent_of(team):
                with naming_the_opponent(team):
                    part.set_opponents({team: opponent.opponent(info)})
    return worlds


@contextmanager
def naming_the_opponent(team: str) -> Iterator[None]:
    try:
        yield
    except EntityError as error:
        raise EntityError(f"The opponent can't play the team {team!r}. {error}") from error


class _Unplayed(Worlds):
    """A learner is made from worlds, though one that only plays needs nothing but their spaces."""

    def __init__(self, info: WorldsInfo) -> None:
        self.info, self.n_worlds = info, 1

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    step = state = render = reset
