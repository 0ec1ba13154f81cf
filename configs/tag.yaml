note: Three slow adversaries chase a fast agent
algo: maddpg
env: simple_tag
score: agent  # a sum over opposing sides would mean nothing
steps: 600_000
algorithm:
  gamma: 0.95
  sample_length: 1
  sample_size: 1024
  replay_share: 1
  output_penalty: 0.01  # with less, the agent may settle on running out of bounds
