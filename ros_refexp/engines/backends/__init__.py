"""The OpenVINO and TensorRT backends."""
