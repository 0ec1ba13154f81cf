algo: qmix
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
  mixer_width: 4
  hyper_width: 4
  replay_size: 256
  replay_warmup: 100
  sample_size: 4
  gamma: 0.9
  optimiser: muon
  muon_lr_scale: 8.0
  anneal_lr: true
  bf16: false
  replay_ratio: 2.0
  sample_length: null
  burn_in: null
  priority_exponent: 0.0
  importance_exponent: 0.4
  save_replay: false
  n_step: null
  scale_rewards: true
  td_lambda: 0.6
  target_tau: 0.05
  target_interval: null
  epsilon_start: 1.0
  epsilon_final: 0.05
  epsilon_steps: null
  lr: 0.002
  max_grad_norm: 10.0
  mixer_per_team: false
evaluation:
  seconds: 10.0
  episodes: 4
checkpoint:
  seconds: 10.0
  steps: null
  keep: 2
