"""VeriSilicon's Network Binary Graphs: their tables, which the host reads too, and the library."""
