"""VeriSilicon's Network Binary Graphs. Their tables are read in `device/nbg`, for agents too."""
