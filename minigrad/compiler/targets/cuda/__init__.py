"""The target for NVIDIA GPUs: PTX from llvmlite, loaded and launched through CuPy."""
