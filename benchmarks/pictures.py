"""An env whose only use is to fill batches with pictures of Atari's size."""

import gymnasium as gym
import numpy as np


class Pictures(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8), gym.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._noise(), {}

    def step(self, action):
        return self._noise(), float(action == 0), self.np_random.random() < 0.05, False, {}

    def _noise(self) -> np.ndarray:
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
