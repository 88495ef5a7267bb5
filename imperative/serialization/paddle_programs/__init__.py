"""Reading the programs that Paddle saved, and their weights, as plain data."""
