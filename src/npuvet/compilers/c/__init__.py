"""Builds a network in C into a program that an agent can run."""
