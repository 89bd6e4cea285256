# Adapts the small model to another level or game with LoRA, in a few minutes on two cores.
start: arena-small
train: lora
curriculum: [{frames: 5}]
clean_chunks: 0.3
weighted_loss: false
steps: 150
batch: 2
micro_batch: 2
learning_rate: 2.0e-3
warmup: 10
decay: 0.5
simulator_steps: 1000
save_every: 50
validation_clips: 4
sample_frames: 35
