"""Export ONNX graphs, compile and cache their engines, and run them on the CPU or the GPU."""
