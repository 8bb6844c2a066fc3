"""TFLite models."""

import warnings

from npuvet.formats.format import Format

# LiteRT says this at each import on Python 3.10, where pip keeps to a release that works.
warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)


FORMAT = Format(
    name="tflite",
    title="a TFLite",
    target="xnnpack",
    suffixes=(".tflite",),
    marks=((4, b"TFL3"),),
    suite="quick",
    reference_runtimes=("litert-ref",),
    saturates=True,
    maps_weights=True,
    takes_plugins=True,
)
