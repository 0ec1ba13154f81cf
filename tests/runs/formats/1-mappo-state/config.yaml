algo: mappo
env: predator_prey
env_kwargs:
  size: 3
  predators: 2
  prey: 2
  sight: 1
  max_cycles: 10
wrappers: []
max_episode_steps: null
teams: env
groups: {}
rnn: none
seed: 1
steps: 400
seconds: null
episodes: null
score: sum
target_return: null
stop_at_target: true
return_window: 100
log_episodes: false
workers: null
worker_cpus: 1.0
max_lag: 1
sync_interval: 1
device: auto
learner_threads: null
local: true
hang_seconds: 45.0
init_from: null
profile: false
note: format 1
model:
  hidden:
  - 4
  share_weights: true
  agent_id: null
  last_action: null
  normalise_observations: true
  cnn_channels:
  - 16
  - 32
  - 32
  cnn_features: 64
  custom: null
  kwargs: {}
  frozen: []
batch:
  envs: 4
  length: 16
algorithm:
  critic_hidden:
  - 4
  gamma: 0.9
  optimiser: muon
  muon_lr_scale: 8.0
  anneal_lr: true
  bf16: false
  gae_lambda: 0.8
  entropy: 0.03
  normalise_advantages: true
  normalise_values: true
  clip: 0.2
  epochs: 1
  minibatches: 4
  actor_lr: 0.004
  critic_lr: 0.004
  actor_max_grad_norm: 1.0
  critic_max_grad_norm: 1.0
  target_critic_interval: 0
evaluation:
  seconds: 10.0
  episodes: 4
checkpoint:
  seconds: 10.0
  steps: null
  keep: 2
