"""Between a game's own observations and actions and their entity form."""
