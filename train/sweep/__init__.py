"""Left only for tests/train/test_values.py, which is to use `entity_marl.sweeps`."""
