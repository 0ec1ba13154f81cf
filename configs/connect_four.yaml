note: Connect four by self-play. Needs marl-ray[spiel]
env: spiel:connect_four
self_play: true
seconds: 900
