"""Comparing runs: their learning curves and final scores, and how they fare against each other."""
