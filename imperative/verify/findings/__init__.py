"""Probable mistakes in a model, which eager code and its trace make alike."""
