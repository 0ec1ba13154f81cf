"""Sweeps: search spaces, their trials on Ray Tune, and their folder."""
