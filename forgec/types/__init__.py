"""Scalar, tuple, struct and array types: what they promote to and how they lie in memory."""
