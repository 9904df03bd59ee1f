"""Building blocks: input layers (the paper's module A) and heads for actions aimed at entities (D)."""
