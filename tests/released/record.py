"""Write what a release leaves in users' hands: `python -m tests.released.record NAME`, on that release's commit."""

import json
import shutil
import signal
import sys
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO, SAC

import policies
from entity_envs import EntityNormalize
from tests.docs.programs import ROOT, programs_in
from tests.released.playing import WORLDS, behaviour_of, behaviour_of_run, observations_of, worlds_of
from tests.train.test_resume import at_step
from train.cli import main

_ON_POLICY = {"n_steps": 6, "n_epochs": 1}
_TEAM_PPO = _ON_POLICY | {"chunk_length": 3, "n_minibatches": 2}
_REPLAY = {"buffer_size": 8, "steps_per_episode": 5, "batch_size": 2, "train_freq": 2}
_GEO = {"row_size": 4, "pooling_heads": 2}
_MIXER = {"mixer_kwargs": {"hyper_size": 4}}

# Between them they hold every learner and every network, and UPDeT and ASN in both forms.
ZIPS = {
    "ppo": (PPO, "skirmish", "hpn", {"hyper_size": 4}, {}, _ON_POLICY | {"batch_size": 12}),
    "ppo-box": (PPO, "spread-box", "attention", {"embedding_size": 4}, {}, _ON_POLICY | {"batch_size": 12}),
    "a2c": (A2C, "skirmish", "asn", {}, {}, {}),
    "maskable-ppo": (MaskablePPO, "skirmish", "updet", {"blocks": 1}, {}, _ON_POLICY | {"batch_size": 12}),
    "dqn": (policies.MaskedDQN, "skirmish", "sorted", {}, {}, {"buffer_size": 60, "learning_starts": 6}),
    "ippo": (policies.IPPO, "skirmish", "gnn", {"recurrent": True}, {}, _TEAM_PPO),
    "mappo": (policies.MAPPO, "skirmish", "hpn", {"hyper_size": 4, "agent_id": True}, {}, _TEAM_PPO),
    "mappo-box": (policies.MAPPO, "spread-box", "self-attention", {}, {}, _TEAM_PPO),
    "iql": (policies.IQL, "skirmish", "asn", {"agent_id": True}, {}, _REPLAY),
    "vdn": (policies.VDN, "skirmish", "updet", {"blocks": 1, "agent_id": True}, {}, _REPLAY),
    "qmix": (policies.QMIX, "skirmish", "dpn", {"selector_size": 4}, _MIXER, _REPLAY),
    "set-qmix": (policies.SetQMIX, "skirmish", "hpn-set", {"hyper_size": 4, "embedding_size": 4}, _MIXER, _REPLAY),
    "qplex": (policies.QPLEX, "skirmish", "mlp", {}, {"mixer_kwargs": {"hyper_size": 4, "heads": 1}}, _REPLAY),
    "dcg": (policies.DCG, "skirmish", "deepset", {"embedding_size": 4}, {"payoff_rank": 2}, _REPLAY),
    "casec": (policies.CASEC, "skirmish", "big", {}, {"payoff_rank": 2}, _REPLAY),
    "cds": (policies.CDS, "skirmish", "updet", {"blocks": 1}, _MIXER | {"predictor_size": 4}, _REPLAY),
    "maddpg": (policies.MADDPG, "skirmish", "mlp", {}, {}, _REPLAY | {"learning_starts": 2}),
    "maddpg-box": (policies.MADDPG, "spread-box", "hpn", {"hyper_size": 4}, {}, _REPLAY | {"learning_starts": 2}),
    "ppo-geo": (PPO, "spread-box", "geo", _GEO, {}, _ON_POLICY | {"batch_size": 12}),
    "mappo-geo": (policies.MAPPO, "spread", "geo", _GEO, {"normalize_obs": True}, _TEAM_PPO),
    "pqn-geo": (policies.PQN, "skirmish", "geo", _GEO, {}, _TEAM_PPO),
    "mappo-mixture": (policies.MAPPO, "spread-sizes", "geo", _GEO, {"normalize_obs": True}, _TEAM_PPO),
    "ippo-roles": (policies.IPPO, "roles", "hpn", {"hyper_size": 4}, {"normalize_obs": True}, _TEAM_PPO),
    "ippo-history": (policies.IPPO, "spread-history", "hpn", {"hyper_size": 4, "relations": True}, {}, _TEAM_PPO),
    "ippo-prey": (policies.IPPO, "prey", "dpn", {"selector_size": 4}, {}, _TEAM_PPO),
}
UNDER_A_NORMALIZER = {
    "ppo-normalized": (PPO, _ON_POLICY | {"batch_size": 12}),
    "qmix-normalized": (policies.QMIX, _REPLAY),
}

_RUN = "--env-arg max_cycles=7 --steps 240 --worlds 2 --workers 0 --eval-episodes 4 --no-gif --net-arg hidden_size=8"
_SPREAD = "particles/simple_spread --net-arg hyper_size=4"
_SMALL_REPLAY = "--algo-arg buffer_size=8 steps_per_episode=7 batch_size=2 train_freq=3"
_ROLLOUT = "--algo-arg n_steps=10 n_epochs=1"
_SMALL_GEO = f"--algo mappo {_ROLLOUT} --net geo --net-arg row_size=4 pooling_heads=2"
_SMALL_HPN = f"--algo ippo {_ROLLOUT} --net-arg hyper_size=4"
# The worlds on whose observations each is recorded, and its flags.
RUNS = {
    "ppo": ("spread", f"{_SPREAD} {_ROLLOUT} batch_size=20"),
    "ppo-box": ("spread-box", f"{_SPREAD} {_ROLLOUT} batch_size=20 --env-arg continuous_actions=true"),
    "mappo": ("spread", f"{_SPREAD} --algo mappo {_ROLLOUT} --net-arg recurrent=true"),
    "qmix": ("spread", f"{_SPREAD} --algo qmix {_SMALL_REPLAY} --policy-arg mixer_kwargs={{'hyper_size':4}}"),
    "maddpg": (
        "spread",
        f"{_SPREAD} --algo maddpg {_SMALL_REPLAY} learning_starts=2 --normalize-obs True --normalize-reward True",
    ),
    "geo": ("spread", f"particles/simple_spread {_SMALL_GEO} --eval-every 80 --curve-episodes 2"),
    "mixture": ("spread", f"particles/simple_spread {_SMALL_GEO} --mix N=2,3"),
    "roles": ("roles", f"mpe/simple_speaker_listener {_SMALL_HPN} --roles speaker listener"),
    "teams": ("prey", f"particles/simple_tag {_SMALL_HPN} --teams predators prey"),
    "opponent": ("predators", f"particles/simple_tag {_SMALL_HPN} --teams predators --opponent teams-finished"),
    "self-play": ("duel", f"tests.released.duel:make {_SMALL_HPN} --teams red blue --self-play --pool 2"),
}


def record_models(folder):
    for name, (learner, worlds, network, options, parts, settings) in ZIPS.items():
        policy = policies.MaskableEntityPolicy if learner is MaskablePPO else policies.EntityPolicy
        arguments = {"network": network, "network_kwargs": {"hidden_size": 8, **options}, **parts}
        model = learner(policy, worlds_of(worlds), seed=0, device="cpu", policy_kwargs=arguments, **settings)
        model.learn(72).save(folder / f"{name}.zip")
        if name in ("ppo", "qmix"):
            model.policy.save(folder / f"{name}-policy.pth")
        yield name, {"learner": learner.__name__, "worlds": worlds, **behaviour_of(model, folder.parent, worlds)}


def record_normalized(folder):
    """What is recorded is how they act on observations that have been through their own normaliser."""
    for name, (learner, settings) in UNDER_A_NORMALIZER.items():
        worlds, arguments = (
            EntityNormalize(worlds_of("spread")),
            {"network_kwargs": {"hidden_size": 8, "hyper_size": 4}},
        )
        model = learner(policies.EntityPolicy, worlds, seed=0, device="cpu", policy_kwargs=arguments, **settings)
        model.learn(72).save(folder / f"{name}.zip")
        worlds.save(folder / f"{name}.pkl")
        score = policies.evaluate(model, worlds_of("spread"), episodes=4).mean_return
        yield name, {"score": score, **behaviour_of(model, folder.parent, "spread", worlds.normalize_obs)}


def record_extractor(folder):
    options = {"hidden_size": 8, "hyper_size": 4}
    arguments = {"features_extractor_class": policies.EntityExtractor, "features_extractor_kwargs": options}
    settings = {"buffer_size": 60, "learning_starts": 6, "batch_size": 4, "seed": 0, "device": "cpu"}
    model = SAC("MultiInputPolicy", worlds_of("spread-box"), policy_kwargs=arguments | {"net_arch": [4]}, **settings)
    model.learn(72).save(folder / "sac.zip")
    return {"learner": "SAC", "worlds": "spread-box", **behaviour_of(model, folder.parent, "spread-box")}


def record_normalizer(folder):
    worlds = EntityNormalize(worlds_of("spread"))
    policies.MAPPO("EntityPolicy", worlds, seed=0, **_TEAM_PPO).learn(72)
    worlds.save(folder / "normalizer.pkl")
    obs = worlds.normalize_obs(observations_of(folder.parent, "spread")[0])
    return {"landmarks": obs["landmarks"].tolist(), "reward": worlds.normalize_reward(np.ones(1)).item()}


def record_runs(folder):
    for name, (worlds, flags) in RUNS.items():
        for run in (f"{name}-finished", f"{name}-stopped"):
            with chdir(folder), pytest.MonkeyPatch.context() as patch:
                if run.endswith("stopped"):
                    at_step(patch, 110, lambda: signal.raise_signal(signal.SIGTERM))
                main(["train", *f"{flags} {_RUN} --out {run}".split()])
            for tensorboard in list((folder / run).rglob("tensorboard")):
                shutil.rmtree(tensorboard)  # Its file is named after the machine.
            for unneeded in [*(folder / run).rglob("*.png"), *(folder / run).rglob("*.lock")]:
                unneeded.unlink()
            yield run, {"worlds": worlds, **behaviour_of_run(folder / run, folder.parent, worlds)}


def record_observations(root):
    for name in WORLDS:
        worlds, steps = worlds_of(name), []
        steps.append(worlds.reset())
        for _ in range(3):
            masks = steps[-1].get("action_mask")
            steps.append(worlds.step(np.full((6, 5), 0.7) * np.eye(6, 5) if masks is None else masks.argmax(-1))[0])
        np.savez_compressed(root / f"{name}.npz", **{key: [step[key] for step in steps] for key in steps[0]})


def record_manual(folder, checkout):
    for name, program in programs_in(checkout).items():
        path = folder / f"{name}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(program, "utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    root = Path(__file__).resolve().with_name(sys.argv[1])
    for part in ("models", "runs"):
        (root / part).mkdir(parents=True)
    record_manual(root / "manual", ROOT)
    record_observations(root)
    expected = {
        "models": dict(record_models(root / "models")) | {"sac": record_extractor(root / "models")},
        "normalizer": record_normalizer(root / "models"),
        "normalized": dict(record_normalized(root / "models")),
        "runs": dict(record_runs(root / "runs")),
    }
    (root / "expected.json").write_text(json.dumps(expected) + "\n")
