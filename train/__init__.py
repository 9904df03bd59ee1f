"""The `entity-marl` application. Nothing that a user's script or a saved model needs lives here."""
