"""Worlds of several sizes, maps or sides in one `VecEnv`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.errors import EntityError, no_state
from entity_envs.spaces import Arrays, EntitySpace, boxes_in, resized_actions, take
from entity_envs.vector.cast import with_cast
from entity_envs.vector.embedding import Embedding, union
from entity_envs.vector.vec_env import EntityVecEnv, Episode, called_from_sb3

Curriculum = Callable[[float], Sequence[float]]
"""From the share of training that is done, a weight for each variant."""


class MixedVecEnv(EntityVecEnv):
    """World w is of variant `w % len(parts)`. It has a seat for each agent that it has, and none for padding.

    Its spaces hold the largest of each group, so a smaller world's observations have hidden rows at the end.
    Team learners don't pay for those: they play each of the `parts` at its own size. `n_agents` is the largest team.

    :param parts: a batch for each variant, by its name
    """

    def __init__(self, parts: Mapping[str, EntityVecEnv], curriculum: Curriculum | None = None) -> None:
        self.names, self._parts, self.curriculum = list(parts), list(parts.values()), curriculum
        first = self._parts[0].info
        for name, part in parts.items():
            if found := _differences(first, part.info):
                raise EntityError(f"One policy can't play both {self.names[0]} and {name}, whose {'; '.join(found)}.")
        seen, self.embeddings = _holding({name: part.info.observation_space for name, part in parts.items()})
        self.state_space, self._state_embeddings = None, list[Embedding]()
        if first.state_space:
            self.state_space, self._state_embeddings = _holding({name: p.state_space for name, p in parts.items()})
        actions = resized_actions(first.action_space, seen.spec)
        largest = max(self._parts, key=lambda part: part.n_agents)
        self.info = replace(largest.info, observation_space=seen, action_space=actions, state_space=self.state_space)
        self.n_worlds, self.n_agents = sum(part.n_worlds for part in self._parts), largest.n_agents
        variant_of_seat = self.world_of_seat % len(parts)
        self.seats = [np.flatnonzero(variant_of_seat == index) for index in range(len(parts))]
        self._order = np.concatenate(self.seats).argsort()
        self.note_step(())
        VecEnv.__init__(self, len(variant_of_seat), with_cast(self.info, [p.info for p in self._parts]), actions)
        self.metadata = self._parts[0].metadata

    @property
    def parts(self) -> list[EntityVecEnv]:
        return self._parts

    @property
    def world_of_seat(self) -> np.ndarray:
        return np.arange(self.n_worlds).repeat(np.resize([part.n_agents for part in self.parts], self.n_worlds))

    def reset(self) -> Arrays:
        if called_from_sb3("evaluate_policy"):
            raise EntityError(
                "SB3 shares episodes out by seat, so its score would favour some of a mixture's variants. "
                "Use policies.evaluate, or give each EvalCallback one variant."
            )
        for part, seats in zip(self.parts, self.seats, strict=True):
            part._seeds, part._options = [self._seeds[seat] for seat in seats], [self._options[seat] for seat in seats]
            part.reset()
        self._reset_seeds()
        self._reset_options()
        self.note_step(())
        return self.present_obs()

    def step_async(self, actions: np.ndarray) -> None:
        actions = np.reshape(actions, (self.num_envs, *(self.action_space.shape or ())))
        for part, seats, embedding in zip(self.parts, self.seats, self.embeddings, strict=True):
            part.step_async(embedding.own_actions(actions[seats], part.action_space))

    def step_wait(self) -> tuple[Arrays, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        _, rewards, dones, infos = zip(*[part.step_wait() for part in self.parts], strict=True)
        self.note_step(range(len(self.parts)))
        return self.present_obs(), self.joined(rewards), self.joined(dones), self.joined_infos(infos)

    def note_step(self, stepped: Sequence[int]) -> None:
        """These of the parts have just taken a step."""
        self.worlds_stepped = sum(self.parts[index].n_worlds for index in stepped)
        self.seats_stepped = sum(self.parts[index].num_envs for index in stepped)
        self.finished = [
            Episode(episode.world * len(self.parts) + index, *episode[1:], episode.sum_return)
            for index in stepped
            for episode in self.parts[index].finished
        ]

    def joined(self, by_part: Sequence[np.ndarray]) -> np.ndarray:
        """Each part's [its seats, ...] -> [seats, ...]"""
        return np.concatenate(by_part)[self._order]

    def joined_infos(self, by_part: Sequence[Sequence[dict[str, Any]]]) -> list[dict[str, Any]]:
        key = "terminal_observation"
        infos = [
            info | {key: embedding.padded(info[key])} if key in info else info
            for embedding, of_part in zip(self.embeddings, by_part, strict=True)
            for info in of_part
        ]
        return [infos[index] for index in self._order]

    def present_obs(self) -> Arrays:
        padded = [each.padded(part.present_obs()) for each, part in zip(self.embeddings, self.parts, strict=True)]
        return {key: self.joined([obs[key] for obs in padded]) for key in padded[0]}

    def state(self) -> Arrays:
        if self.state_space is None:
            raise no_state()
        states = [each.padded(part.state()) for each, part in zip(self._state_embeddings, self.parts, strict=True)]
        order = np.argsort(np.argsort(np.arange(self.n_worlds) % len(states), kind="stable"))
        return take({key: np.concatenate([state[key] for state in states]) for key in states[0]}, order)

    def snapshot(self) -> dict[str, Any] | None:
        snapshots = {name: part.snapshot() for name, part in zip(self.names, self.parts, strict=True)}
        return None if None in snapshots.values() else snapshots

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.reset()
        for part, saved in zip(self.parts, snapshot.values(), strict=True):
            part.restore(saved)

    def get_images(self) -> list[Any]:
        pictures = [part.get_images() for part in self.parts]
        return [pictures[world % len(pictures)][world // len(pictures)] for world in range(self.n_worlds)]


def _holding(by_name: Mapping[str, Any]) -> tuple[EntitySpace, list[Embedding]]:
    whole = next(iter(by_name.values())).with_spec(union({name: space.spec for name, space in by_name.items()}))
    return whole, [Embedding(space, whole, name) for name, space in by_name.items()]


def _differences(first: Any, other: Any) -> list[str]:
    found = first.observation_space.spec.differences(other.observation_space.spec)
    if not found and first.observation_space.keys() != other.observation_space.keys():
        found.append("kind of game or of actions differs")
    if not found and boxes_in(first.action_space) != boxes_in(other.action_space):
        found.append(f"action space is {other.action_space}, not {first.action_space}")
    if first.state_space and other.state_space:
        found += [f"state's {each}" for each in first.state_space.spec.differences(other.state_space.spec)]
    return found + ["state is missing"] * (bool(first.state_space) != bool(other.state_space))
