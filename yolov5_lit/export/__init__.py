"""Writing a detector for other runtimes, and running such files. Each format is one module; see `formats`."""
