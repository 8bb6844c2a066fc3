"""Imports what commands need, once, in the process from which `programs.npuvet` forks."""

import npuvet
import npuvet.formats.tflite.reader
import npuvet.formats.tflite.writer
import npuvet.link.replies
import npuvet.reports.junit
import npuvet.reports.load_terminal
from npuvet.cli.app import application

application()
for name in npuvet.__all__:
    getattr(npuvet, name)
