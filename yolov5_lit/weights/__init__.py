"""Reading and writing weights files. Nothing that a file names is ever run unasked."""
