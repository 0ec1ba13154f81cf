algo: a3c
env: simple_spread
env_kwargs: {}
wrappers: []
max_episode_steps: null
teams: env
groups: {}
rnn: lstm
seed: 0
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
max_lag: null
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
  length: 26
algorithm:
  critic_hidden:
  - 4
  gamma: 0.95
  optimiser: muon
  muon_lr_scale: 4.0
  anneal_lr: true
  bf16: false
  gae_lambda: 0.8
  entropy: 0.01
  normalise_advantages: true
  normalise_values: true
  value_weight: 0.5
  lr: 0.003
  max_grad_norm: 1.0
  average: 1
  central_critic: true
evaluation:
  seconds: 10.0
  episodes: 4
checkpoint:
  seconds: 10.0
  steps: null
  keep: 2
