"""Models beside real and simulated neurons."""
