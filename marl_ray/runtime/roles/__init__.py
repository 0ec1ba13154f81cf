"""The engine as a runtime hosts it. Each role has a file of its own, so that an actor imports only what it needs."""
