"""Training without writing the loop. The public names are at the top level."""
