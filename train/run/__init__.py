"""A run: its folder, its learner, and what is recorded while it trains."""
