"""Compute backends: device selection and SIMD kernels for the CPU."""
