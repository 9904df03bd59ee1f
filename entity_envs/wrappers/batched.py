"""It has moved to `entity_envs.vector.batched`."""

from entity_envs.vector.batched import BatchedWorlds as BatchedWorlds
