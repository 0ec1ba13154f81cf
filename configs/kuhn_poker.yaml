note: The smallest poker, by self-play. Then try `marl-ray evaluate --exploitability`. Needs marl-ray[spiel]
env: spiel:kuhn_poker
self_play: true
episodes: 500_000
algorithm: {magnet: 1.0, magnet_updates: 15, anneal_entropy: true, gae_lambda: 0.7}
