"""Before training, a little random play shows what kind of task an env is."""
