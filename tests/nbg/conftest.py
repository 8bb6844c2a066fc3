from tests.nbg.graphs import nbg_add, nbg_conv, simulator_folder  # noqa: F401
