"""A real model's inputs, and its saved outputs, from the user's files."""
