"""The three tensors of a weighted gather, each of which follows from the other two and the places."""

PIXELS, WEIGHTS, SAMPLES = range(3)  # (N, C, pixels), (N, taps, positions) and (N, C, positions)
