"""Training a run, and what is recorded on the way."""
