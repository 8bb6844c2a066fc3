"""Turns the user's source code into a model that a target can load."""
