"""POGEMA, which pins NumPy 1, under a Python of its own. Eight agents each seek a goal among obstacles.

python -m venv ~/venvs/pogema && ~/venvs/pogema/bin/pip install pogema
marl-ray train --env examples/pathfinding.py:make --env-python ~/venvs/pogema/bin/python --steps 100_000 --name paths
marl-ray evaluate paths --baseline random

After 80,000 steps, four minutes on one core, 6.6 of the eight arrived in the mean of 100 episodes. At random, 1.6 do.
"""

from pogema import GridConfig, pogema_v0


def make(agents=8, size=10):
    """An agent earns 1 at its goal, and then leaves."""
    return pogema_v0(GridConfig(num_agents=agents, size=size, density=0.2, obs_radius=3, integration="PettingZoo"))
