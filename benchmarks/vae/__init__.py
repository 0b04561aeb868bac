"""Design, reconstructions, time and memory of the networks."""
