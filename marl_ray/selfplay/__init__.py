"""Self-play. It meets the rest at two points: who sits where, and how a run is scored."""
