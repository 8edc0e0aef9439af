"""Training data of the starter models: public datasets, their generated masks, and synthetic plants."""
