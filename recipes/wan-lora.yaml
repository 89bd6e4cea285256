# A new game from plain Wan: action branches in four layers, trained whole, and LoRA on the backbone.
start: Wan-AI/Wan2.2-TI2V-5B
model: {action_layers: [1, 8, 15, 22], geometry: {}, groups: sight, group_period: 3}
train: lora
lora: {rank: 32, alpha: 32}
curriculum:
  - {frames: 9, window: 7}
  - {from_step: 4000, frames: 21, window: 13}
  - {from_step: 8000, frames: 63, window: 13, page: 21}
steps: 10000
batch: 8
learning_rate: 1.0e-4
warmup: 200
decay: 0.2
checkpointing: true
save_every: 500
