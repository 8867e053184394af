"""The typed tree: structured control flow over scalars and pointers, each value set once."""
