"""Procedural images of lettuce with ground truth. A seed determines every pixel, so the order of draws matters."""
