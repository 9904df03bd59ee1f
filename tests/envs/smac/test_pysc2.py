"""The adapter on pysc2's own errors. scripts/check-smac-install.sh runs these in an environment that has it."""

import pytest

from entity_envs import MissingDependencyError
from entity_envs.smac import from_smac
from tests.envs.smac.stand_in import V1

pytest.importorskip("pysc2")

from absl import flags
from pysc2.lib import protocol, remote_controller
from pysc2.run_configs import platforms
from websocket import WebSocketTimeoutException


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """StarCraft II's, with no executable and no maps."""
    flags.FLAGS.mark_as_parsed()
    monkeypatch.setenv("SC2PATH", str(tmp_path))
    (tmp_path / "Versions" / "Base75689").mkdir(parents=True)
    return tmp_path


@pytest.mark.parametrize(
    "error",
    [
        remote_controller.ConnectError(),
        remote_controller.RequestError("", None),
        protocol.ConnectionError(),
        protocol.ProtocolError(),
        WebSocketTimeoutException(),
    ],
)
def test_a_failed_launch_is_retried(error):
    env = from_smac(V1("3m"))
    env.game.launch_errors = [error]
    env.reset()
    assert (env.game.launches, env.game.running) == (2, 1)


def test_a_missing_map_is_named(folder):
    env = from_smac(V1("3m"))
    env.game.launch = lambda: platforms.Linux().map_data("SMAC_Maps/3m.SC2Map")
    with pytest.raises(MissingDependencyError, match=r"3m\.SC2Map.*SMAC_Maps\.zip"):
        env.reset()


@pytest.mark.parametrize("file_without_permission", [False, True])
def test_a_missing_executable_is_named(folder, file_without_permission):
    if file_without_permission:
        (folder / "Versions" / "Base75689" / "SC2_x64").touch()
    env = from_smac(V1("3m"))
    env.game.launch = lambda: platforms.Linux().start(want_rgb=False)
    with pytest.raises(MissingDependencyError, match=r"SC2_x64.*SC2PATH"):
        env.reset()
