"""One module for each command. Those that need torch import it only once their arguments are read."""
