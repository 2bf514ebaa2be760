"""One reader for each data format. `registry.py` lists them, and `reader.py` is their contract."""
