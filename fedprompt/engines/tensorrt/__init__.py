"""TensorRT 10 and 11 and TensorRT for RTX, through the calls that all have."""
