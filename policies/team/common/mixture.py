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
from policies.team.common.collector import Collector, InfosOnDemand, by_slot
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
            "ippo if the game has no state_spec. SB3's own learners pad the rows, and take any network."
        )
    return twin


class MixedCollector:
    """A `Collector` for each variant. Under a curriculum, each round is played by only some of them."""

    def __init__(self, env: VecEnv, batch: MixedVecEnv, learners: list[Learner]) -> None:
        self.env, self.batch, self._rng = env, batch, learners[0].rng
        self._each = [Collector(env, *pair) for pair in zip(learners, batch.parts, strict=True)]
        self._direct, self._playing = self._each[0].direct, list(range(len(learners)))
        if batch.curriculum and not self._direct:
            raise EntityError("A VecEnv wrapper steps all worlds at once, so it can't be used with a curriculum.")

    def begin(self, obs: Any) -> None:
        for index, collector in enumerate(self._each):
            collector.begin(None if self._direct else self._share(obs, index))

    def passing_raw(self) -> Any:
        return self._each[0].passing_raw()

    def finish(self) -> None:
        for collector in self._each:
            collector.finish()

    def resume(self) -> None:
        for collector in self._each:
            collector.resume()

    def start_round(self, progress: float) -> None:
        if self.batch.curriculum:
            weights = np.array(self.batch.curriculum(progress), float)
            if weights.shape != (len(self._each),) or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
                raise EntityError(f"A curriculum must give a weight for each of {self.batch.names}, not {weights}.")
            self._playing = np.flatnonzero(self._rng.random(len(weights)) * weights.max() < weights).tolist()

    def step(self) -> dict[str, Any]:
        """As `Collector.step`. A variant that sits out shows zeros."""
        with self.passing_raw():
            return self._step()

    def _step(self) -> dict[str, Any]:
        if any(collector.disturbed for collector in self._each):
            self.begin(self.env.reset())
        batch, chosen = self.batch, {index: self._each[index].act() for index in self._playing}
        blank = np.zeros((batch.num_envs, *(batch.action_space.shape or ())), batch.action_space.dtype)
        shown: dict[str, Any] = {"actions": blank, "reports": []}
        for index, actions in chosen.items():
            blank[batch.slots[index]] = batch.embeddings[index].union_actions(on_host(by_slot(actions)))
        if self._direct:
            results = {index: self._each[index].finish_step(actions, None) for index, actions in chosen.items()}
            batch.note_step(self._playing)
            infos: Any = [results[i]["infos"] if i in results else [{}] * len(at) for i, at in enumerate(batch.slots)]
            shown |= {"new_obs": batch.present_obs(), "infos": InfosOnDemand(partial(batch.joined_infos, infos))}
            shown |= {"rewards": np.zeros(batch.num_envs, np.float32), "dones": np.zeros(batch.num_envs, bool)}
            for index, result in results.items():
                for key in ("rewards", "dones"):
                    shown[key][batch.slots[index]] = on_host(result[key])
        else:
            shown |= dict(zip(("new_obs", "rewards", "dones", "infos"), self.env.step(blank), strict=True))
            results = {i: self._each[i].finish_step(actions, self._wrapped(shown, i)) for i, actions in chosen.items()}
        return shown | {"reports": [report for result in results.values() for report in result["reports"]]}

    def _wrapped(self, shown: dict[str, Any], index: int) -> tuple[Any, ...]:
        """A variant's share of what came out of the wrappers."""
        slots, cropped, key = self.batch.slots[index], self.batch.embeddings[index].cropped, "terminal_observation"
        infos = [shown["infos"][slot] for slot in slots]
        infos = [info | {key: cropped(info[key])} if key in info else info for info in infos]
        return self._share(shown["new_obs"], index), shown["rewards"][slots], shown["dones"][slots], infos

    def _share(self, obs: Any, index: int) -> Any:
        return self.batch.embeddings[index].cropped(take(obs, self.batch.slots[index]))
