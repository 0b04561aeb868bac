"""The analyses of Vafaii, Yates and Butts (2023)."""
