# The opponent detector and the action probe that `mpwan evaluate` and `mpwan label` use, from real footage.
kind: judges
held_out: 3
steps: 6400
learning_rate: 3.0e-3
weight_decay: 0.05
warmup: 100
decay: 0.7
save_every: 1600
