"""The fused pass from uint8 frames to a model's input, on the CPU or the GPU, with the same bits.

This package needs only NumPy, Numba and CuPy, so that its tests run on a bare GPU machine.
"""
