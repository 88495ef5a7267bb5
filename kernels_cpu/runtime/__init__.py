"""What kernels stand on: the vector type, compilation and its cache, threads and memory."""
