note: MADDPG learns to speak and to listen
algo: maddpg
env: simple_speaker_listener
seconds: 60
algorithm: {gamma: 0.95}
