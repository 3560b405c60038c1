"""Exports ONNX, and checks it."""
