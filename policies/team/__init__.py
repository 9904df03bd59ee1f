"""Cooperative learners, as SB3 algorithms. Axes are [time, worlds, agents, ...]."""
