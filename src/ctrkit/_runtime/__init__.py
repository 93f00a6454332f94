"""What every package runs on: kernels, threads, memory, files and progress."""
