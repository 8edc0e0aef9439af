"""The papers' classifiers that end in a scikit-learn estimator, and their export to one ONNX file."""
