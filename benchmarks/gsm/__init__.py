"""The mixture and its model of V1."""
