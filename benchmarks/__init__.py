"""npuvet's speed, each figure as a ratio of two times from one run."""
