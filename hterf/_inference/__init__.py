"""Scores in, estimates out: averages, rankings, segments and policies."""
