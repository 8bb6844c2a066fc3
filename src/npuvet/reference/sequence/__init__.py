"""Models that run on their own earlier outputs: their state, what they are fed, their reference."""
