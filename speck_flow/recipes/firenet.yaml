# The float form of the shipped `firenet` model. docs/firenet.md has the quantisation command.
network: firenet
channels: 16
resolution: 64
depth: 5
soap: true
bfloat16: true
unroll: 20
crop_px: 40
batch: 4
checkpoint_steps: 1000
stages:
  # Start with clips of distinct motion: otherwise zero flow is a local minimum.
  - {steps: 3000, learning_rate: 0.01, clips: 240, slowest_px_s: 10, fastest_px_s: 400}
  - {steps: 13000, learning_rate: 0.005}
  # Larger crops, in which most pixels are far from an edge, as at inference.
  - {steps: 4000, learning_rate: 0.002, crop_px: 64, slow_px: 0.1}
