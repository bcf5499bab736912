"""TensorRT 10 and 11, through the calls that both have."""
