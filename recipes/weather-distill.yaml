# harvest-weather-2's 50 steps in 2, in minutes on a CPU: regression, and then distribution matching.
start: harvest-weather-2
model: {steps: 2}
distill: {teacher_steps: 14, guidance: 1} # guidance fades the other players
matching: {from_step: 160, rate_factor: 0.3, critic_rate: 1.0e-3, critic_steps: 3}
train: lora
lora: {rank: 32, alpha: 32}
also_train: [head, patch_embedding]
weather: true
text_noise: 2
curriculum: [{frames: 4}]
stepwise: true
given_first: 0.9
meeting_bias: 0
text_dropout: 0
steps: 220
batch: 2
micro_batch: 2
learning_rate: 2.5e-4
table_rate: 1.0e-4
warmup: 5
decay: 0.9
ema: 0.97
save_every: 80
validation_clips: 0
sample_frames: 0
keep: last # a student should match its teacher, and PSNR against the footage favours a blurred one
