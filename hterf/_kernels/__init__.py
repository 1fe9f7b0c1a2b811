"""The compiled loops around the sweep and tree growth, which are one folder up."""
