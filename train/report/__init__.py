"""Learning curves and final scores of many runs."""
