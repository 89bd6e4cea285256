# Adapts arena-small to another level or first-person game with LoRA, in five minutes on two cores.
start: arena-small
train: lora
curriculum: [{frames: 5}]
history: rollout
stepwise: true
clean_chunks: 0.1
pure_noise: 0.7
given_first: 0.2
weighted_loss: false
steps: 250
learning_rate: 2.0e-3
warmup: 5
decay: 0.6
simulator_steps: 1000
save_every: 125
validation_clips: 4
sample_frames: 35
