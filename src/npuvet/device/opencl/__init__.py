"""Runs a plan of OpenCL launches under watch. A reproducer gets a copy of this package."""
