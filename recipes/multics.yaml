# The published set-up: four players of OpenCS2, from plain Wan, on 8 or 16 GPUs.
start: Wan-AI/Wan2.2-TI2V-5B
model: # the release's own settings, which make the result interchangeable with its weights
  time_bands: [16, 17, 18, 19, 20, 21]
  action_lookahead: 4
  button_clock: clip
  camera: first_view
  hub_clock: list
  draws_dead: true
  truncate_timesteps: true
train: attention
curriculum:
  - {frames: 42, window: 7}
  - {from_step: 10000, frames: 42, window: 21}
meeting_bias: 0
camera_dropout: 0.1
steps: 20000 # the release states neither its length nor its batch
batch: 16
learning_rate: 3.0e-5
checkpointing: true
shard: true
save_every: 500
