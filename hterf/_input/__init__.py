"""Frames and vectors to encoded columns and a checked `Sample`."""
