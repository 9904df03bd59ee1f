"""What `entity-marl bench` measures. Each part compares its contenders side by side, in one process."""
