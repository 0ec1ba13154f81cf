"""What every layer may use: errors, typed settings, limits, timers, and loading a user's code."""
