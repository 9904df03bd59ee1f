"""A player's folder or a model's zip, read as a finished run that has only its actor."""

from pathlib import Path
from typing import Any

from entity_envs import EntityError, EntitySpec
from entity_envs.history import has_frames_in_rows
from entity_marl.isolation import own_randomness
from entity_marl.settings.gate import StoredConfig
from entity_marl.settings.values import checked
from entity_marl.store.checkpoints import Checkpoint
from entity_marl.store.folder import RunFolder
from entity_marl.store.migrations import FORMAT
from policies import Player, load
from policies.player import folder as player_folder

_LEARNERS = {
    "stochastic": "ippo",
    "greedy": "iql",
    "squashed": "maddpg",
    "agent_heads": "cds",
    "dcg": "dcg",
    "casec": "casec",
}
"""For each way of choosing actions, a learner whose policy has it."""
_OF_THE_GAME = ("env", "env_arg", "teams", "opponent")
_WORLDS = 16


def open_trained(path: str | Path) -> RunFolder:
    """A run's folder, a player's folder, a shipped player's name or a model's zip."""
    path = player_folder.located(path)
    if (path / player_folder.SETTINGS).is_file():
        return SavedPlayer(path, Player.load(path))
    if not path.exists() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")
    if path.is_file():
        with own_randomness(0):  # SB3 seeds the global generators as it loads.
            return SavedPlayer(path, Player.of(load(path, device="cpu")))
    return RunFolder.open(path)


class SavedPlayer(RunFolder):
    def __init__(self, path: Path, player: Player) -> None:
        super().__init__(path)
        self.player = player
        self._settings = player_folder.settings_of(player.policy)

    def record(self) -> dict[str, Any]:
        return {"first_format": FORMAT, "finished": True}

    def spec(self) -> EntitySpec:
        return self.player.policy.raw_spec

    def evaluation(self) -> None:
        return None

    def config(self) -> StoredConfig:
        """It may be a stranger's, so it has to pass the gate as a run's does."""
        settings, spec, cast = self._settings, self.spec(), self.player.policy.cast
        teams = list(dict.fromkeys([cast.get("team", ""), *cast.get("teams", ())]))
        game = {name: value for name, value in cast.get("game", {}).items() if name in _OF_THE_GAME}
        return checked(
            StoredConfig,
            {
                "algo": _LEARNERS[settings["kind"]],
                "net": settings["network"],
                "net_arg": settings["options"],
                "policy_arg": {"scale_actions": settings["scale_actions"], "scale_rewards": True, **settings["graph"]},
                "normalize_obs": settings["normalizes"],
                "teams": teams if len(teams) > 1 else [],
                "sides": list(spec.sides),
                "roles": list(spec.roles),
                "frames": spec.history[0],
                "last_action": spec.history[1],
                "frames_in_rows": has_frames_in_rows(spec),
                "steps": 1,
                "worlds": _WORLDS,
                **game,
            },
        )

    def checkpoint(self) -> Checkpoint:
        policy = self.player.policy
        return {
            "policy": player_folder.acting_weights(policy),
            "normalizer": policy.normalizer.statistics() if policy.normalizer else {},
            "padded": policy.cast.get("padded", False),
            "play": self.player.play,
            "metrics": {"steps": policy.cast.get("game", {}).get("steps", 0)},
            "training": None,
        }

    def refuse_links(self) -> None:
        """It is asked before anything is written."""
        raise EntityError(f"{self.path} is a player, not a run. Name a place to write to, or give it to --init-from.")
