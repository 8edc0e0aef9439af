"""Offline training: labeled images in, ONNX files out."""
