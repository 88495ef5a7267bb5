"""What CUDA kernels are written with, and what runs them: memory, compilation and launches."""
