note: Two rackets keep a rally going. Also try --algo iddpg
algo: maddpg
env: tennis
score: max
target_return: 0.5
seconds: 300
model: {hidden: [64, 64]}
rnn: none
algorithm:
  gamma: 0.99
  n_step: 8
  sample_size: 20
  replay_size: 150_000
  output_penalty: 0.001
  noise_start: 0.3
  critic_hidden: [128, 128]
