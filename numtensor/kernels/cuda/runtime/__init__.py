"""What the GPU's kernels run on: the driver or the simulator, their cache, memory and graphs."""
