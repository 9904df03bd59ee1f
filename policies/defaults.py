"""The defaults that a policy was built with, which are saved with it so that today's may change."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec
from policies.migrations import FORMAT, earlier_learners_options, earlier_network_defaults, earlier_policy_defaults
from policies.networks.auto import first_with_options, networks_for
from policies.networks.registry import AUTO, network_name, network_options, options_by_spec

POLICY_DEFAULTS = dict.fromkeys(["normalize_obs", "scale_actions", "scale_rewards", "deep_set", "layer_norm"], True)
"""Of every entity policy, however it is built: by SB3's learners, by ours, or by a run."""


class Defaults:
    """SB3 saves a model's `policy_kwargs` only as they were given. It also saves the observation space, and gives
    that to the policy when the model is loaded. So the record of all other settings is kept there, as `defaults`.

    :param spec: the one that the user gave, if the space has none
    """

    def __init__(self, space: spaces.Space, spec: EntitySpec | None = None) -> None:
        written_as = getattr(getattr(space, "spec", spec), "format", FORMAT)
        self._record = vars(space).setdefault("defaults", {"format": written_as})
        if self._record["format"] > FORMAT:
            raise EntityError(
                f"This model has format {self._record['format']}, but this release reads {FORMAT}. Upgrade entity-marl."
            )

    @classmethod
    def carried(cls, saved: spaces.Space, present: spaces.Space, policy_kwargs: Any = None) -> Any:
        """A copy of the `present` space that has the record of the `saved` one."""
        arguments = policy_kwargs or {}
        given = arguments.get("spec") or (arguments.get("features_extractor_kwargs") or {}).get("spec")
        space: Any = copy(present)
        space.defaults = cls(saved, given)._record
        return space

    def of_policy(self, name: str, given: bool | None) -> bool:
        """One of `POLICY_DEFAULTS`, unless it was given."""
        recorded = self._record.setdefault("policy", POLICY_DEFAULTS | earlier_policy_defaults(self._record["format"]))
        return recorded[name] if given is None else given

    def of_learner(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that a learner gives its network."""
        return dict(options) | earlier_learners_options(self._record["format"])

    def network(self, name: str, spec: EntitySpec, options: Mapping[str, Any] | None) -> str:
        """The name itself, or the network that "auto" stands for."""
        if network_name(name) != AUTO:
            return name
        if earlier := earlier_policy_defaults(self._record["format"]).get("network"):
            return earlier
        return first_with_options(self._record.setdefault(AUTO, networks_for(spec)), options or {})

    def of_network(self, network: str, spec: EntitySpec, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """The options that were given, those that follow from the spec, and those whose default has since changed."""
        given = dict(given or {})
        network = network_name(network)
        recurrent = bool(given.get("recurrent"))
        today = {name: option.default for name, option in network_options(network, recurrent).items()}
        # A user's own option may have a default that no file can hold.
        plain = {name: value for name, value in today.items() if isinstance(value, bool | int | float | str | None)}
        plain |= options_by_spec(network, spec, {})
        earlier = earlier_network_defaults(self._record["format"], network)
        recorded = self._record.setdefault(f"{network}, recurrent" if recurrent else network, plain | earlier)
        changed = {name: value for name, value in recorded.items() if name in today and value != today[name]}
        return changed | given | {name: recorded[name] for name in options_by_spec(network, spec, given)}
