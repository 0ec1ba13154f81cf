note: Alice and Bob against an eavesdropper
algo: maddpg
env: simple_crypto
env_kwargs: {continuous_actions: true}
score: bob  # a sum over opposing sides would mean nothing
steps: 300_000
algorithm: {gamma: 0.95, sample_length: 1, sample_size: 1024, replay_share: 1}
