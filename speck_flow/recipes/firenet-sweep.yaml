# The recipe of each variant in `speck-flow sweep`: a short form of firenet.yaml.
network: firenet
soap: true
unroll: 20
crop_px: 48
batch: 4
learning_rate: 0.01
slowest_px_s: 20
fastest_px_s: 400
checkpoint_steps: 500
stages:
  - {steps: 500, pixel_weight: 0}
  - {steps: 2000}
