"""File formats, which docs/saving.md describes. The public names are elsewhere."""
