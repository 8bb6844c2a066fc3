"""What a network in C tells of itself: in its struct, its header or its prototype."""
