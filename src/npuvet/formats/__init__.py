"""Model formats: bytes from a Graph."""
