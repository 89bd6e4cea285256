# The second stage of the shipped small model: minutes on two cores. Set start to the result of arena-small.yaml.
start: arena-small
model: {history_noise: 0.8, steps: 1}
curriculum: [{frames: 3}]
given_first: 0
weighted_loss: false
edge_loss: 5
meeting_bias: 6
held_out: 1
steps: 350
batch: 3
micro_batch: 3
learning_rate: 5.0e-4
table_rate: 1.0e-4
warmup: 20
decay: 0.7
save_every: 350
sample_frames: 35
