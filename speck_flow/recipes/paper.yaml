# The shipped `paper` model. See docs/paper.md.
network: paper
pooling_only: true
symmetric: true
bfloat16: true
batch: 8
unroll: 20
crop_px: 64
checkpoint_steps: 1000
stages:
  # Fast, dense motion moves the head out of the local minimum at zero flow.
  - {crop_px: 48, slowest_px_s: 20, fastest_px_s: 300, steps: 2000, learning_rate: 0.004}
  - {fastest_px_s: 500, steps: 9000, learning_rate: 0.003, seed: 1}
  # With the emulated chip.
  - {spiking: true, fastest_px_s: 500, steps: 1500, learning_rate: 0.001, seed: 2}
  - {spiking: true, batch: 10, unroll: 30, steps: 3500, learning_rate: 0.002, seed: 3}
  # Uncropped images, and float32 so that later fine-tuning starts from it.
  - {spiking: true, bfloat16: false, crop_px: 128, batch: 6, steps: 250, learning_rate: 0.0003, seed: 4}
