"""VeriSilicon's Network Binary Graphs. Their tables are read in `device/nbg`, for agents too."""

from npuvet.formats.format import Format

FORMAT = Format(
    name="nbg",
    title="an .nb",
    target="openvx",
    suffixes=(".nb", ".rknn"),
    marks=((0, b"VPMN"), (0, b"RKNN")),
    takes_plugins=True,
)
