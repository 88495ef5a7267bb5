"""The `imperative` command."""
