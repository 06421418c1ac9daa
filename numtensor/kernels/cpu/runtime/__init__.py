"""What the CPU's kernels run on: their cache, memory, threads and launcher."""
