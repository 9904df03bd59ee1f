from dataclasses import dataclass

from entity_envs import EntityError
from train.commands.on_run import OnRun


@dataclass(frozen=True)
class Resume(OnRun):
    """Go on with a run that was stopped or killed, from its last whole checkpoint."""

    device: str | None = None
    """A torch device (default: the run's)."""

    def run(self) -> None:
        from entity_marl.training.loop import resume

        run, config = self.open()
        if (config.env, config.env_arg) != (run.config().env, run.config().env_arg):
            raise EntityError("A run resumes on its own environment. For another, use: entity-marl train --init-from")
        resume(run, config)
