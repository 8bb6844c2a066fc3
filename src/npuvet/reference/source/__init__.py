"""Judges a compiled model that has no readable graph by the model that it was compiled from."""
