"""Compares a quantized model with its float source, layer by layer."""
