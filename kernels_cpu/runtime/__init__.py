"""The kernels' runtime: the vector type, compilation and its cache, threads and memory."""
