"""Whole rounds of collecting and updating, through the Python classes.

It needs only what every release exports, so that `scripts/compare-speed.py` can time an earlier commit with it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import entity_envs
import policies
from policies.networks.registry import shared_options

_ON_SPREAD = {"n_steps": 25, "n_epochs": 2, "n_minibatches": 8}
# Named, so that commits with other defaults time the same network. Those that lack an option don't get it.
_PLAIN = shared_options("mlp", {"layer_norm": False, "residual": False})
_PLAIN_MLP = _PLAIN | {"n_layers": 1}  # With the input layer, two hidden ones.
_PLAIN_HPN = _PLAIN | {"relations": False, "squash_rows": False, "row_bias": False, "initial_gain": 0.1}
_ON_SMAX = {"n_steps": 30, "n_epochs": 3, "n_minibatches": 8, "learning_rate": 2e-3, "gae_lambda": 0.9}


@dataclass(frozen=True)
class Setup:
    learner: str
    policy_kwargs: dict[str, Any]
    env: Any = "particles/simple_spread"
    n_worlds: int = 256
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=_ON_SPREAD.copy)

    @property
    def steps_in_a_round(self) -> int:
        return self.n_worlds * self.settings["n_steps"]

    def round(self, device: Any = "cpu", wrapper: Callable[[Any], Any] = lambda worlds: worlds) -> Callable[[], Any]:
        """A function that trains a new model for one more round."""
        worlds = wrapper(entity_envs.make_vec(self.env, self.n_worlds, 0, self.env_kwargs))
        policy_kwargs = {"normalize_obs": False} | self.policy_kwargs
        options = {"policy_kwargs": policy_kwargs, "seed": 0, "device": device, **self.settings}
        model = getattr(policies, self.learner)("EntityPolicy", worlds, **options)
        return lambda: model.learn(model.n_steps * worlds.num_envs, log_interval=None, reset_num_timesteps=False)


SETUPS = {
    "IPPO, mlp": Setup("IPPO", {"network": "mlp", "network_kwargs": _PLAIN_MLP}),
    "MAPPO, hpn": Setup("MAPPO", {"network": "hpn", "network_kwargs": _PLAIN_HPN}),
    "MAPPO, attention": Setup("MAPPO", {"network": "attention", "network_kwargs": _PLAIN}),
    "MAPPO, geo": Setup("MAPPO", {"network": "geo"}),
    "MAPPO, hpn, SMAX": Setup(
        "MAPPO",
        {"network": "hpn", "network_kwargs": _PLAIN_HPN, "critic_network": "deepset", "normalize_obs": True},
        "smax/smacv2_5_units",
        64,
        settings=_ON_SMAX,
    ),
}
