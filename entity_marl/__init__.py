"""Experiments as a library: configs, tuned settings, run folders and training."""
