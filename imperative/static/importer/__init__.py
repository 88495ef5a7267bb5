"""Opening the inference models that Paddle saved. No code is run.

A reader turns the program into a `Description`, and the driver calls a rule for each of its ops.
"""
