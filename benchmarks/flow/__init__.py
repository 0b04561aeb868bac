"""Simulated scenes, and flow from video."""
