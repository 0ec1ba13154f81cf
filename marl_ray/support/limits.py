"""The largest envs that are accepted. docs/envs.md states these."""

from marl_ray.support.errors import InputError

MAX_AGENTS = 1024
MAX_OBSERVATION_SIZE = 65_536  # numbers outside images. A larger global state is left unused.
MAX_IMAGE_SIZE = 4 * 2**20
MAX_ACTION_SIZE = 65_536


def check_agents(count: int) -> None:
    if count > MAX_AGENTS:
        raise InputError(f"the env has {count:,} agents, and the limit is {MAX_AGENTS:,}.")
