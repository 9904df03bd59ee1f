"""What an error from pysc2 means. Its classes are known by name, so that only SMAC ever imports it."""

_CRASHES = {"ConnectError", "ConnectionError", "ProtocolError", "RequestError"}


def is_crash(error: Exception) -> bool:
    """Whether the game died or didn't answer, so that another launch may do."""
    package = type(error).__module__.partition(".")[0]
    return package == "websocket" or (package == "pysc2" and type(error).__name__ in _CRASHES)


def advice_on(error: Exception) -> str | None:
    """What to install, if the game or its map is missing."""
    message = str(error)
    if isinstance(error, ValueError) and message.startswith("Map ") and " not found in " in message:
        return (
            f"{message} Download SMAC_Maps.zip from the releases of https://github.com/oxwhirl/smac "
            "(for SMACv2, of https://github.com/oxwhirl/smacv2), and put its maps in Maps/SMAC_Maps."
        )
    if (
        isinstance(error, FileNotFoundError)
        or type(error).__name__ == "SC2LaunchError"
        or (isinstance(error, RuntimeError) and message.startswith("Trying to run "))
    ):
        return (
            f"StarCraft II can't be started ({message}). Install the game and the SMAC maps as "
            "https://github.com/oxwhirl/smac describes, and set SC2PATH to the game's folder."
        )
    return None
