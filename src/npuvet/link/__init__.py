"""Starts, feeds, watches and restarts the agents in which runtimes live."""
