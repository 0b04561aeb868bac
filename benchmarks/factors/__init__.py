"""Scores on ground-truth factors."""
