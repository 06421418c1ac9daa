"""The ready-made modules, a file for each family. Each calls the function of its name in `nn.functional`."""
