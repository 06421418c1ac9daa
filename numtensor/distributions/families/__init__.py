"""The families of distributions, a file for each kind."""
