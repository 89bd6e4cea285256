# Teaches harvest-small to take text, on footage with weather painted over it. It made the shipped harvest-weather-2.
start: harvest-small
model:
  text_encoder: sentence-transformers/all-mpnet-base-v2
  text_dim: 768
  precondition_floor: 0.25 # where snow and rain fall is in the noise alone
  shift: 3
  sigma_min: 0.25 # below it, a narrow model only wears its own picture down
  steps: 50
  guidance: 1.5
weather: true
weather_word_steps: 1500
text_noise: 2
curriculum: [{frames: 6}]
history: rollout
stepwise: true
clean_chunks: 0.3
pure_noise: 0.35 # or it learns to find the other players in its noisy input, and stops asking their views
given_first: 0.9
meeting_bias: 0
weighted_loss: false
steps: 1000
batch: 4
micro_batch: 4
learning_rate: 5.0e-4
muon_rate: 1.5e-3
warmup: 10
decay: 0.8
save_every: 250
validation_clips: 2
validation_frames: 12
sample_frames: 12
keep: last # PSNR favours a model that draws no snow
