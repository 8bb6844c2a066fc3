"""The `accuracy` job."""
