"""Benchmarks. `python -m bench --help` says how to run them.

Every module or package here that defines `cases()` is a suite. `bench.harness` has what they share.
"""
