"""NumPy's habits on whole arrays, and `fuse`. Every operation here ends as a call of a primitive."""
