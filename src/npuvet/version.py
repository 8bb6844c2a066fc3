"""The version of npuvet, stated once."""

__version__ = "0.1.0"
