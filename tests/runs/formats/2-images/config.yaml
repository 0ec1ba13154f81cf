algo: iql
env: pettingzoo.butterfly.pistonball_v6
env_kwargs:
  n_pistons: 4
  continuous: false
  max_cycles: 6
  render_mode: rgb_array
wrappers:
- color_reduction_v0:
    mode: B
- resize_v1:
    x_size: 16
    y_size: 16
- frame_stack_v1:
    stack_size: 4
max_episode_steps: null
split_tuples: null
max_agents: null
isolate_envs: false
copy_cost: light
curriculum: []
teams: env
groups: {}
rnn: none
seed: 0
steps: 24
seconds: null
episodes: null
score: sum
target_return: null
stop_at_target: true
return_window: 100
log_episodes: false
workers: null
step_cost: null
worker_cpus: 1.0
max_lag: 1
sync_interval: 1
device: auto
learner_threads: null
local: true
hang_seconds: 45.0
init_from: null
profile: false
note: ''
model:
  hidden:
  - 8
  share_weights: true
  agent_id: null
  last_action: null
  normalise_observations: true
  cnn_channels:
  - 2
  cnn_features: 4
  image_bounds: null
  action_bounds: null
  custom: null
  kwargs: {}
  frozen: []
batch:
  envs: 2
  length: 6
algorithm:
  replay_size: 24
  replay_warmup: 1
  sample_size: 2
  gamma: 0.99
  optimiser: muon
  muon_lr_scale: 1.0
  anneal_lr: true
  bf16: false
  replay_ratio: 8.0
  sample_length: null
  burn_in: null
  priority_exponent: 0.0
  importance_exponent: 0.4
  save_replay: null
  n_step: null
  scale_rewards: true
  td_lambda: 0.6
  target_tau: 0.01
  target_interval: null
  epsilon_start: 1.0
  epsilon_final: 0.05
  epsilon_steps: null
  lr: 0.001
  max_grad_norm: 10.0
evaluation:
  steps: null
  seconds: null
  episodes: 0
checkpoint:
  seconds: 10.0
  steps: null
  keep: 2
