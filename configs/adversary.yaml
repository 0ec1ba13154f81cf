note: Two agents hide their goal from an adversary
algo: maddpg
env: simple_adversary
score: agent  # a sum over opposing sides would mean nothing
steps: 400_000
algorithm:
  gamma: 0.95
  replay_share: 1
  n_step: 5  # one move changes too little for one-step targets to show
  sample_length: 26
  sample_size: 40
