# The recipe of the shipped `default` model.
time_lapse_px_s: 250
batch: 32
unroll: 25
checkpoint_steps: 500
learning_rate: 0.004
stages:
  # With a fixed pooling encoder, which needs no emulator: train the decoder, then also the traces.
  - {encoder: pooling, steps: 400}
  - {encoder: pooling, search: 0.12, steps: 3600}
  # With the emulated chip: also train the encoder, then only the decoder.
  - {encoder: learned, search: 0.08, spike_budget: 0.95, batch: 24, learning_rate: 0.002, steps: 400}
  - {learning_rate: 0.002, steps: 700}
