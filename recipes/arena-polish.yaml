# A longer run of the second stage on more footage, for minutes on a GPU.
start: arena-small
curriculum: [{frames: 3}]
given_first: 0
weighted_loss: false
edge_loss: 5
meeting_bias: 3
steps: 6800
batch: 32
micro_batch: 32
learning_rate: 1.5e-3
muon_rate: 6.0e-3
table_rate: 1.0e-2
warmup: 100
decay: 0.8
save_every: 2000
validation_clips: 16
sample_frames: 35
