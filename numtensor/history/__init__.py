"""What a tensor remembers of how it was made: the backward pass, `.grad`, and writes to shared memory."""
