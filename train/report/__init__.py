"""Left only for train/commands/demo.py, which is to call `entity_marl.report`."""
