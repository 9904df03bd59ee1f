"""The settings of a run: their keys, their spelling, and the values tuned for each learner."""
