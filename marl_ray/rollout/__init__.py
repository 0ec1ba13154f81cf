"""One runner, the players that it seats, and the workers and evaluations that are made of it."""
