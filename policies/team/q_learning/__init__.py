"""Q-learning with a mixer."""

from policies.team.q_learning.q_learning import IQL, PAPER_SETTINGS, QMIX, QPLEX, VDN, SetQMIX, TeamQLearning

__all__ = ["IQL", "PAPER_SETTINGS", "QMIX", "QPLEX", "VDN", "SetQMIX", "TeamQLearning"]
