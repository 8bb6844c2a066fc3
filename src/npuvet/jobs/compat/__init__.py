"""The work behind `npuvet compat`, which stands in for the vendors' own test programs."""
