"""The architectures and estimators that `--recipe` selects."""
