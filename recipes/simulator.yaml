# The simulator, from a dataset's logs and its level mesh, if it has one. No video is decoded.
kind: simulator
steps: 7000
learning_rate: 6.0e-3
warmup: 100
decay: 0.8
save_every: 1000
