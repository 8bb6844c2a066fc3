"""Verdicts from outputs and bounds: pure functions that print nothing."""
