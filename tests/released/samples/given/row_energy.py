"""The reference of row_energy.toml. Each argument is an array of float64."""


def row_energy(x, gain):
    return gain * (x * x).sum(axis=1)
