# The recipe of each of the six variants in `speck-flow paper-tables`. See docs/paper.md.
network: paper
bfloat16: true
clips: 240
slowest_px_s: 30
fastest_px_s: 300
crop_px: 48
batch: 6
unroll: 15
steps: 1200
checkpoint_steps: 600
learning_rate: 0.003
