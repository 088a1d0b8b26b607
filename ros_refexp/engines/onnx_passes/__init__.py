"""Build and transform ONNX graphs."""
