"""The interfaces of the programs that npuvet replaces, over its own jobs."""
