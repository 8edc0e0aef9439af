"""Loads and runs self-describing ONNX models."""
