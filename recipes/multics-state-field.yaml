# Adds the state field to the published weights. It starts at zero, and needs poses but no level mesh.
start: TencentARC/Multics
model: {state_field: true, geometry: {}}
train: lora
curriculum: [{frames: 21, window: 13}] # shorter than the clip, so that frames leave it as they do in a rollout
steps: 3000
batch: 4
learning_rate: 1.0e-4
warmup: 100
decay: 0.2
checkpointing: true
offload: true
