"""Exports a FireNet as ONNX, as C, or through Deeploy. See docs/microcontrollers.md."""

TARGETS = ("onnx", "c", "deeploy-generic", "deeploy-siracusa")
