"""The Speck: its encoder, limits, emulator and device."""
