note: Twenty pistons roll a ball, from pixels. Needs marl-ray[pettingzoo]
algo: ippo
env: pettingzoo.butterfly.pistonball_v6
env_kwargs: {render_mode: rgb_array}  # without it the env never draws the ball, and observations stand still
wrappers:
  - color_reduction_v0: {mode: R}
  - resize_v1: {x_size: 16, y_size: 32}
score: mean
steps: 8_000
teams: none
rnn: none
model: {agent_id: false, cnn_channels: [8, 16]}
batch: {envs: 8, length: 16}
algorithm: {gamma: 0.9, epochs: 2, entropy: 0}
evaluation: {episodes: 4, seconds: 120}
