note: A3C on the built-in simple_spread
algo: a3c
env: simple_spread
seconds: 120
algorithm: {gamma: 0.95, gae_lambda: 0.8}
