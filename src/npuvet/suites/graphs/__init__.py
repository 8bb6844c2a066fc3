"""Graphs of any ops: their ids, their data, and how they are drawn and shrunk."""
