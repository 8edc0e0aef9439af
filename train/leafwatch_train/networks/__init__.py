"""The network architectures.

Each takes the device's uint8 input, batch x height x width x RGB, and normalizes it itself, so that training and
inference cannot scale it differently. Model files store weights by `nn.Module` attribute name: renaming an attribute
breaks `--from` for existing files. A number at the end of a name is a stride.
"""
