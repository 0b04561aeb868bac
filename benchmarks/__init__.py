"""The manual's figures. Run a script as `python -m benchmarks.gsm.speed`."""
