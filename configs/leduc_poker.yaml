note: Leduc poker by self-play. Needs marl-ray[spiel]
env: spiel:leduc_poker
self_play: true
seconds: 900
