"""The border with other libraries: NumPy, DLPack and MPI."""
