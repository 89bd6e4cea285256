# A small model from random weights, in a few minutes on two cores. It shows the pipeline, not a good picture.
model:
  codec: pixels
  height: 72
  width: 128
  pixel_mean: 50
  pixel_std: 30
  patch: 8
  dim: 128
  ffn_dim: 384
  heads: 2
  layers: 3
  freq_dim: 64
  text_dim: 0
  chunk: 1
  window: 2
  group_period: 26
  time_bands: [0, 1, 2, 3]
  code_pool: 8
  action_layers: [0]
  action_rows: 2
  prediction: clean
  shift: 3
  steps: 4
curriculum: [{frames: 5}]
clean_chunks: 0.3
weighted_loss: false
steps: 600
batch: 2
micro_batch: 2
learning_rate: 2.0e-3
muon_rate: 1.0e-2
warmup: 20
decay: 0.5
validation_clips: 4
sample_frames: 35
