note: MADDPG learns to speak and to listen
algo: maddpg
env: simple_speaker_listener
seconds: 60
algorithm: {gamma: 0.95, sample_length: 1, sample_size: 1024, replay_share: 1}
