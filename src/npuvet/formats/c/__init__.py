"""What a network in C tells of itself: in its struct, its header or its prototype."""

from npuvet.formats.format import Format

FORMAT = Format(name="c", target="c", is_source_code=True)
