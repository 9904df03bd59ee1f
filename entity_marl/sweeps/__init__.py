"""Grids of runs, carried out in local processes or on Slurm."""
