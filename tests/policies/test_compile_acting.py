"""Acting through `torch.compile`. On the CPU, a stand-in for CUDA graphs takes the compiler's place."""

import pytest
import torch as th
from stable_baselines3 import PPO

from entity_envs import EntityError, make_vec
from entity_marl import Run
from entity_marl.store.checkpoints import Checkpoints
from policies import MAPPO, QMIX, EntityPolicy, compile_acting, export_onnx, load
from tests.policies.learners import quick_model
from tests.policies.skirmish import Skirmish
from train.cli import main


class Replays:
    """A back end of `torch.compile` whose outputs, like a CUDA graph's, last only until the next call."""

    def __init__(self):
        th.compiler.reset()
        self.graphs = self.calls = 0

    def __call__(self, graph, example_inputs):
        self.graphs += 1
        outputs = []

        def replay(*inputs):
            self.calls += 1
            for stale in outputs:
                stale.fill_(th.nan)
            outputs[:] = [output.clone() for output in graph(*inputs)]
            return tuple(outputs)

        return replay


def make(learner, device="cpu"):
    env = make_vec(Skirmish, 2, seed=0)  # Its agents die at random.
    if learner is PPO:
        return PPO(EntityPolicy, env, n_steps=10, batch_size=25, n_epochs=1, seed=0, device=device)
    return quick_model(learner, env, device=device, policy_kwargs={"network_kwargs": {"recurrent": True}})


# A recurrent network has another graph for its first step, and a critic for the value of a final observation.
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(("learner", "graphs"), [(PPO, 2), (MAPPO, 5), (QMIX, 2)])
@pytest.mark.slow
def test_it_learns_the_same_from_a_few_graphs_whatever_the_deaths(learner, graphs):
    eager = make(learner).learn(180)
    model, compiler = make(learner), Replays()
    compile_acting(model, backend=compiler, fullgraph=True)
    model.learn(180)
    assert compiler.graphs == graphs and compiler.calls >= 30
    th.testing.assert_close(model.policy.state_dict(), eager.policy.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_other_batches_saving_and_export_are_left_alone(tmp_path):
    pytest.importorskip("onnxscript")
    model, compiler = make(QMIX), Replays()
    compile_acting(model, backend=compiler)
    obs = model.env.reset()
    model.predict({key: array[:3] for key, array in obs.items()})
    model.save(tmp_path / "model.zip")
    export_onnx(model, tmp_path / "actor.onnx")
    loaded = load(tmp_path / "model.zip", device="cpu").predict(obs, deterministic=True)[0]
    assert compiler.calls == 0
    assert (model.predict(obs, deterministic=True)[0] == loaded).all() and compiler.calls == 1


def test_a_model_of_sb3s_own_is_refused():
    with pytest.raises(EntityError, match="entity policy"):
        compile_acting(PPO("MlpPolicy", "CartPole-v1", device="cpu"))


def test_a_run_compiles_again_when_it_is_resumed(tmp_path, monkeypatch):
    compiler, compile_with = Replays(), th.compile
    monkeypatch.setattr(th, "compile", lambda function, **options: compile_with(function, backend=compiler, **options))
    flags = "--algo ippo --net mlp --algo-arg n_steps=10 --worlds 2 --steps 20 --eval-episodes 0 --no-gif --device cpu"
    main(["train", "particles/simple_spread", *flags.split(), "--compile", "--out", str(tmp_path / "run")])
    calls = compiler.calls
    Run(tmp_path / "run").resume(steps=40)
    assert compiler.calls > calls > 0
    assert "actor.input_layer" in " ".join(Checkpoints(tmp_path / "run/checkpoints").latest()["policy"])


@pytest.mark.cuda
def test_cuda_graphs_act_as_eager_torch_does_while_the_weights_change():
    model = make(MAPPO, "cuda")
    th.compiler.reset()
    compile_acting(model)
    actor = model.learn(120).policy.actor
    obs = {key: value[None] for key, value in model.policy.obs_to_tensor(model.env.reset())[0].items()}
    given = obs, th.randn(6, actor.state_size).cuda(), th.zeros(1, 6, dtype=th.bool).cuda()
    replayed, eager = [], []
    for _ in range(4):
        with th.no_grad():
            actor.scale_output(2)
            replayed.append(actor(*given))
            eager.append(actor.forward(*given))
    th.testing.assert_close(replayed, eager, atol=1e-4, rtol=1e-4)
    assert not th._dynamo.utils.counters["inductor"]["cudagraph_skips"]
