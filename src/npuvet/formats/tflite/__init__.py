"""TFLite models."""

import warnings

# LiteRT says this at each import on Python 3.10, where pip keeps to a release that works.
warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
