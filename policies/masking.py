"""Action masks, and the checks that keep an illegal action from ever being chosen."""

import math

import torch as th

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec, mask_key
from policies.networks.network import Tensors


def mask_scores(scores: th.Tensor, action_mask: th.Tensor) -> th.Tensor:
    """Give illegal actions a score of minus infinity, which no legal score can be below."""
    return scores.masked_fill(action_mask == 0, -th.inf)


def check_masks(obs: Tensors, spec: EntitySpec) -> None:
    """Refuse masks [batch, n] that aren't 0 or 1, and an agent with no legal action."""
    for key in ("action_mask", *map(mask_key, spec.sets), "alive"):
        if key in obs and obs[key].is_floating_point() and ((obs[key] != 0) & (obs[key] != 1)).any():
            raise EntityError(
                f"{key!r} holds values other than 0 and 1. If VecNormalize rescaled it, "
                "use entity_envs.EntityNormalize, which leaves masks alone."
            )
    if "action_mask" not in obs:
        return
    for part in spec.choice_slices if spec.parts else [slice(0, None)]:
        if obs["action_mask"][..., part.start].all():  # The usual case, and quick to tell.
            continue
        if not (has_action := obs["action_mask"][..., part].any(-1)).all():
            raise EntityError(f"The action_mask of {_first_agent(obs, has_action == 0)} allows no action.")


def check_scores(scores: th.Tensor, obs: Tensors) -> None:
    """Refuse to act on scores [batch, actions] that aren't finite."""
    if math.isfinite(scores.detach().sum()):  # The usual case, and quick to tell.
        return
    if not (finite := scores.isfinite().all(-1)).all():
        raise FloatingPointError(
            f"The action scores of {_first_agent(obs, ~finite)} are not finite: either a visible "
            "feature is NaN or infinite, or training has diverged."
        )


def _first_agent(obs: Tensors, at_fault: th.Tensor) -> str:
    slot = int(at_fault.flatten().nonzero()[0])
    return f"agent {int(obs['agent_id'].flatten()[slot])} (slot {slot})" if "agent_id" in obs else f"slot {slot}"
