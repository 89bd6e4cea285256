# The shipped small model: the state field with a scene memory, on recorded 4-player footage. Minutes on a GPU.
model:
  codec: pixels
  height: 72
  width: 128
  pixel_mean: 50
  pixel_std: 30
  patch: 8
  dim: 192
  ffn_dim: 512
  heads: 3
  layers: 3
  freq_dim: 64
  text_dim: 0
  chunk: 1
  window: 2
  group_period: 26
  time_bands: [0, 1, 2, 3]
  code_pool: 8
  action_layers: [1]
  action_rows: 2
  state_field: true
  scene_memory: [{cell: 0.09, rows: 786433}, {cell: 0.27, rows: 196613}, {cell: 0.96, rows: 32771}]
  prediction: clean
  shift: 10
  steps: 2
curriculum: [{frames: 3}]
clean_chunks: 0.15
given_first: 0
weighted_loss: false
meeting_bias: 2
steps: 4400
batch: 32
micro_batch: 32
learning_rate: 3.0e-3
muon_rate: 1.0e-2
warmup: 50
decay: 0.34
save_every: 2000
validation_clips: 16
sample_frames: 35
