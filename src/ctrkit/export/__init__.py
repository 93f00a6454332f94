"""A trained model as an ONNX graph from raw columns to a probability."""
