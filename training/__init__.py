"""A script for each shipped model, and one for the published network."""
