"""What a real model should give: its inputs, and the reference values of each op and the whole."""
