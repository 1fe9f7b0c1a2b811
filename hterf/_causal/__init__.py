"""Treatments and outcomes: checked rows to `Problem`s and to doubly robust scores."""
