"""Evaluation of models on labeled images, through the device's inference code. It does not import torch."""
