"""What a fitted model needs in order to score rows. Imports NumPy and the kernels only."""
