"""Training of the starter models, on public datasets and synthetic plants."""
