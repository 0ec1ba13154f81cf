algo: matd3
env: simple_speaker_listener
env_kwargs:
  continuous_actions: true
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
  length: 26
algorithm:
  replay_size: 216
  replay_warmup: 100
  sample_size: 4
  save_replay: true
  critic_hidden:
  - 4
  gamma: 0.95
  optimiser: muon
  muon_lr_scale: 4.0
  anneal_lr: true
  bf16: false
  replay_ratio: 2.0
  sample_length: 1
  burn_in: null
  priority_exponent: 0.0
  importance_exponent: 0.4
  n_step: null
  scale_rewards: true
  actor_lr: 0.001
  critic_lr: 0.002
  max_grad_norm: 1.0
  target_tau: 0.04
  noise: gaussian
  noise_start: 0.5
  noise_final: 0.1
  ou_theta: 0.15
  gumbel_temperature: 1.0
  output_penalty: 0.01
  twin_critics: true
  actor_delay: 2
  target_noise: 0.2
  target_noise_clip: 0.5
evaluation:
  seconds: 10.0
  episodes: 4
checkpoint:
  seconds: 10.0
  steps: null
  keep: 2
