"""Training one policy on a mixture: each variant is collected and learned from at its own size."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError
from entity_envs.arrays import on_host
from entity_envs.spaces import take
from entity_envs.vector.mixture import MixedVecEnv
from entity_envs.vector.vec_env import EntityVecEnv
from policies.team.common.collector import Collector, InfosOnDemand, Locals, per_seat
from policies.team.common.learner import Learner
from policies.team.common.policy import TeamPolicy
from policies.team.common.state import state_spec_for


def policy_for(part: EntityVecEnv, env: VecEnv, policy: TeamPolicy) -> TeamPolicy:
    """The twin that plays a `part` of the mixture under `env`. It shares every weight."""
    if env.observation_space != env.unwrapped.observation_space:
        raise EntityError("Over a mixture, a team learner takes only wrappers that keep the spaces.")
    space = part.info.observation_space
    state_spec = policy.state_spec and state_spec_for(part, space.spec)
    twin, carried = policy.twin(space, part.action_space, state_spec=state_spec)
    if carried.fresh:
        raise EntityError(
            f"One policy can't train on these sizes: the weights of {', '.join(carried.fresh)} depend on the number of "
            "entities or agents. Use a size-free network, such as hpn or geo, without agent_id; set-qmix for qmix; and "
            "mappo or vdn if the game has no state_spec. SB3's own learners pad the rows, and take any network."
        )
    return twin


class MixedCollector:
    """A `Collector` for each variant. Under a curriculum, each round is played by only some of them.

    :ivar leader: the collector that chooses those. Teams that share their worlds all follow one.
    """

    def __init__(self, env: VecEnv, batch: MixedVecEnv, learners: list[Learner]) -> None:
        self.env = env
        self.batch = batch
        self.leader = self
        self._learners = learners
        self._rng = learners[0].rng
        self._ranks = learners[0].ranks
        self._each = [Collector(env, learner, part) for learner, part in zip(learners, batch.parts, strict=True)]
        self._direct = self._each[0].direct
        self._playing = list(range(len(learners)))
        if batch.curriculum and not self._direct:
            raise EntityError("A VecEnv wrapper steps all worlds at once, so it can't be used with a curriculum.")

    def passing_raw(self) -> Any:
        return self._each[0].passing_raw()

    def begin(self, obs: Any) -> None:
        for index, collector in enumerate(self._each):
            collector.begin(None if self._direct else self._share_of(obs, index))

    def resume(self) -> None:
        for collector in self._each:
            collector.resume()

    def start_round(self, progress: float) -> None:
        if not self.batch.curriculum or self.leader is not self:
            return
        weights = np.array(self.batch.curriculum(progress), float)
        if weights.shape != (len(self._each),) or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise EntityError(f"A curriculum must give a weight for each of {self.batch.names}, not {weights}.")
        if any(learner.is_cloning for learner in self._learners):
            weights = np.ones(len(weights))
        drawn = np.flatnonzero(self._rng.random(len(weights)) * weights.max() < weights).tolist()
        self._playing = self._ranks.of_the_leader(drawn)

    def act(self) -> None:
        if any(collector.disturbed for collector in self._each):
            with self.passing_raw():
                self.begin(self.env.reset())
        self._playing = self.leader._playing
        for index in self._playing:
            self._each[index].act()

    def observe(self) -> Locals:
        """A variant that sits out shows zeros."""
        batch = self.batch
        actions = np.zeros((batch.num_envs, *(batch.action_space.shape or ())), batch.action_space.dtype)
        for index in self._playing:
            own = on_host(per_seat(self._each[index].actions))
            actions[batch.seats[index]] = batch.embeddings[index].union_actions(own)
        return {"actions": actions} | (self._step_directly() if self._direct else self._step_wrappers(actions))

    def finish(self) -> None:
        for collector in self._each:
            collector.finish()

    def _step_directly(self) -> Locals:
        batch = self.batch
        rewards = np.zeros(batch.num_envs, np.float32)
        dones = np.zeros(batch.num_envs, bool)
        infos: list[Any] = [[{}] * len(seats) for seats in batch.seats]
        reports = []
        for index in self._playing:
            shown = self._each[index].observe()
            rewards[batch.seats[index]] = on_host(shown["rewards"])
            dones[batch.seats[index]] = on_host(shown["dones"])
            infos[index] = shown["infos"]
            reports += shown["reports"]
        batch.note_step(self._playing)
        joined = InfosOnDemand(partial(batch.joined_infos, infos))
        return {"new_obs": batch.present_obs(), "rewards": rewards, "dones": dones, "infos": joined, "reports": reports}

    def _step_wrappers(self, actions: np.ndarray) -> Locals:
        with self.passing_raw():
            new_obs, rewards, dones, infos = self.env.step(actions)
        reports = []
        for index, (collector, seats) in enumerate(zip(self._each, self.batch.seats, strict=True)):
            own_infos = [dict(infos[seat]) for seat in seats]
            for info in own_infos:
                if "terminal_observation" in info:
                    info["terminal_observation"] = self.batch.embeddings[index].cropped(info["terminal_observation"])
            shown = collector.observe_wrapped(self._share_of(new_obs, index), rewards[seats], dones[seats], own_infos)
            reports += shown["reports"]
        return {"new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos, "reports": reports}

    def _share_of(self, obs: Any, index: int) -> Any:
        return self.batch.embeddings[index].cropped(take(obs, self.batch.seats[index]))
