"""All that runs beside a runtime. It needs only Python 3.8 and NumPy 1.19.

The link sends this package to the agent as source, under another name, so it imports nothing
else of npuvet and its own modules only relatively.
"""
