"""Takes cases and models to their verdicts on devices: one at a time, in workers, or on boards."""
