# A small model of any game, from random weights and nothing but `data` and `out`, in minutes on two cores.
from_footage: # the picture's size, pixel_mean, pixel_std, axis_unit, the geometry, state_field and scene_memory
  tokens: 150
  shortest_wave: 2.6
  longest_wave: 2
  memory_cells: [1, 3, 10]
  memory_rows: 131071
model:
  codec: pixels
  patch: 8
  dim: 192
  ffn_dim: 384
  heads: 3
  layers: 3
  freq_dim: 64
  text_dim: 0
  chunk: 1
  window: 2
  time_bands: [0, 1, 2, 3]
  camera: none
  geometry: {}
  groups: sight
  group_period: 1
  code_pool: 1
  local_hubs: 1
  global_hubs: 0
  action_layers: [1]
  action_rows: 2
  prediction: clean
  precondition: true
  shift: 10
  steps: 1
curriculum: [{frames: 8}]
history: rollout
stepwise: true
clean_chunks: 0.2
pure_noise: 0.7
given_first: 0.8
meeting_bias: 0
robust_share: 0.2 # or what it is unsure of fades; from the start, it would be slow to learn rare things
weighted_loss: false
steps: 300 # for a better model raise the batch, not this: many more updates at these rates do harm
batch: 2
micro_batch: 2
learning_rate: 3.0e-3
muon_rate: 1.0e-2
warmup: 5
decay: 0.6
simulator_steps: 500
save_every: 100
validation_clips: 4
validation_frames: 40
sample_frames: 40
