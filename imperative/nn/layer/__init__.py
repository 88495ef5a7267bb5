"""The layers. Their public names are in `imperative.nn`."""
