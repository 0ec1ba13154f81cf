note: Two agents hide their goal from an adversary
algo: maddpg
env: simple_adversary
score: agent  # a sum over opposing sides would mean nothing
steps: 400_000
algorithm: {n_step: 5, sample_length: 26, sample_size: 40}  # one move changes too little for one-step targets to show
