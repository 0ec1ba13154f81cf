"""The optimiser, CUDA graphs and compiling."""
