"""The adapter's cost per step beside the bare stand-in: python -m tests.envs.smac.speed"""

from time import process_time

from entity_envs.smac import from_smac
from tests.envs.smac.stand_in import V1, Wrapper

STOP = 1


def microseconds(step, seconds=0.1):
    start, count = process_time(), 0
    while (elapsed := process_time() - start) < seconds:
        step()
        count += 1
    return 1e6 * elapsed / count


def measure(name, source):
    env = from_smac(source)
    env.reset(seed=0)
    game, numbers, actions = env.game, [STOP] * env.game.n_agents, dict.fromkeys(env.agents, STOP)
    game.enemy_damage, game.episode_limit = 0, None

    def bare():
        return game.step(numbers), game.get_obs(), game.get_avail_actions(), game.get_state()

    def adapted():
        return env.step(actions), env.state()

    times = [(microseconds(bare), microseconds(adapted)) for _ in range(5)]
    bare_time, adapted_time = map(min, zip(*times, strict=True))
    # With the game's answers fixed, what is left is the adapter's own work.
    for method, result in zip(["step", "get_obs", "get_avail_actions", "get_state"], bare(), strict=True):
        setattr(game, method, lambda *args, result=result: result)
    own_time = min(microseconds(adapted) for _ in range(5))
    print(f"{name}: bare {1e6 / bare_time:.0f}/s, adapted {1e6 / adapted_time:.0f}/s, own {own_time:.0f} us")


if __name__ == "__main__":
    for name in ("3m", "MMM2", "27m_vs_30m"):
        measure(name, V1(name))
    config = {"n_units": 10, "n_enemies": 10, "team_gen": {"unit_types": ["marine", "marauder", "medivac"]}}
    measure("terran_10_vs_10", Wrapper(map_name="10gen_terran", capability_config=config, obs_own_pos=True))
