"""Datasets: reading a controller's logs, playing them back as an env, and writing them."""
