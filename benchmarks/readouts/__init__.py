"""Accuracy, time and memory of the read-outs."""
