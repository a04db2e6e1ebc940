"""A whole model as one ONNX graph: export and inference."""
