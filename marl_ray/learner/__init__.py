"""The update loop, its peers, its device and the curriculum."""
