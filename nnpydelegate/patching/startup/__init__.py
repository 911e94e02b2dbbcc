"""Only `sitecustomize.py` may lie here, because the folder goes on PYTHONPATH."""
