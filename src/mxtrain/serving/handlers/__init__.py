"""Code that runs in a worker: decoding requests, predicting and encoding replies."""
