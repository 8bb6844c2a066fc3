"""What runs keep on disk: the run folder, culprits and baselines, and results as JSON."""
