"""Subsamples, honest halves and the growth of one forest."""
