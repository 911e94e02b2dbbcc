"""Turning IR into machine code, and running it. Only the worker processes of `compiler.py` load LLVM."""
