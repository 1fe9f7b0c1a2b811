"""Checked training data, subsamples and forest growth."""
