"""Which cases run, the data that they hold, and the fitting of their scales."""
