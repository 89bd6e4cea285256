# Adapts harvest-small to another top-down game with LoRA.
start: harvest-small
train: lora
lora: {rank: 64, alpha: 128}
also_train: [patch_embedding, head] # the game has other colours and sprites
curriculum: [{frames: 8}]
history: rollout
stepwise: true
clean_chunks: 0.2
pure_noise: 0.7
given_first: 0.8
meeting_bias: 0
robust_share: 0.2
weighted_loss: false
steps: 250
batch: 2
micro_batch: 2
learning_rate: 3.0e-3
muon_rate: 1.0e-2
warmup: 5
decay: 0.6
simulator_steps: 500
validation_clips: 4
validation_frames: 40
sample_frames: 40
