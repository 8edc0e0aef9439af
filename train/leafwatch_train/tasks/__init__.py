"""`TrainingTask` and its implementations for segmentation, classification and detection."""
