note: QMIX on the built-in simple_spread
algo: qmix
env: simple_spread
seconds: 120
algorithm: {gamma: 0.9, replay_share: 1}
