"""The `train`, `train compare` and `eval` commands, on a user's dataset."""
