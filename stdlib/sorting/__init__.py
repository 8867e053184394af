"""Stable sorts: by radix for long rows, and by a network inside a block for short ones."""
