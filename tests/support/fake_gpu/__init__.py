"""Stand-ins for TensorRT and the CUDA runtime, so that our side of both can run without a GPU.

They are as strict as the documents say the real ones are. tests/real/test_gpu_bindings.py holds
their names and signatures to the published bindings.
"""
