note: Eight pursuers surround thirty evaders. Needs marl-ray[pettingzoo]
algo: ippo
env: pettingzoo.sisl.pursuit_v6
env_kwargs: {shared_reward: false}
score: mean
steps: 90_000
teams: none
rnn: none
model: {agent_id: false, hidden: [64, 64], grid_channels: 0}
batch: {envs: 8, length: 64}
algorithm: {gamma: 0.95, epochs: 4, actor_lr: 0.002, critic_lr: 0.002, critic_hidden: [64, 64]}
evaluation: {episodes: 2, seconds: 120}
