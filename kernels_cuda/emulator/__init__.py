"""Runs CUDA kernels on the CPU, and checks each access to memory.

translation.py   turns the LLVM IR that numba-cuda makes into a coroutine for this CPU
scheduler.py     runs one coroutine for each thread of a block, from barrier to barrier
checks.py        is called for each load and store
machine.py       the state that those three share
device.py        stands in for the driver
"""
