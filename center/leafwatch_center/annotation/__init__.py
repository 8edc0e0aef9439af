"""The review queue, users' annotations, and their export as a dataset for `leafwatch train`."""
