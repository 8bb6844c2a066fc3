"""What npuvet can be asked to do. The command line and the Python API both call these."""
