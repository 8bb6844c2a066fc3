"""The loops of `soak` and `bench`, which run here so that the link costs nothing for each run."""
