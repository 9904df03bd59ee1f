"""From what a person writes to the frozen config of a run, in three steps.

1. Read. Flags, a TOML file or a script give plain dicts. Text whose meaning depends on a type, such as 100k or no,
   stays `Spelled` (spelling.py, toml.py). `merged` lays one dict over another.
2. Parse. `TrainConfig.from_dict` validates the keys and the game's options (config.py, values.py).
   What comes from a run's files passes the gate first (gate.py).
3. Resolve. `resolve` fills in the defaults, and validates the options of the learner and the network, which only
   their own signatures describe (resolving.py, algorithms.py). Each team that learns has a config (teams.py).
"""
