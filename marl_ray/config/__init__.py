"""Typed, frozen settings: defaults < a resumed run's config < YAML < flags. It imports no torch, and makes no env."""
