# The thesis's baseline. It is self-supervised: give UZH-FPV, or any events, with --recordings.
network: firenet
channels: 32
resolution: 128
symmetric: false
start: published
flow_scale_px: 128
least_rate: 0
through_time: false
contrast: thesis
smoothness: 0.001
window_events: 1000
contrast_windows: 10
unroll: 10
batch: 8
learning_rate: 0.0002
# Assumed: the thesis gives neither.
gradient_clip: 100
steps: 20000
