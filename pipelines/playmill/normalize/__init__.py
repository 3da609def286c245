"""Turns uint8 frames into a model's input in one fused pass, with the same bits on the CPU and on the GPU.

This package needs only NumPy, Numba and CuPy, so that its tests run on a bare GPU machine.
"""
