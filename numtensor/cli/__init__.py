"""The commands of `python -m numtensor`."""
