"""MAgent2's battle: two armies whose soldiers die.

pip install magent2
marl-ray train --env examples/battle.py:make --seconds 1200 --name battle
marl-ray evaluate battle --play blue=random --episodes 20

The defaults have not learned this task. In 44,000 steps, nine minutes on one core, both armies learned only to hold
their fire, which costs less than missing.
"""

from magent2.environments import battle_v4


def make(map_size=20, render_mode=None):
    """A map of 20 has 12 soldiers on each side, and 45 has 81."""
    return battle_v4.parallel_env(map_size=map_size, max_cycles=200, render_mode=render_mode)
