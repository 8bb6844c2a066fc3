"""Talks to a program that was built around a network in C."""
