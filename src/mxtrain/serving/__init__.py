"""Serves models over HTTP, for SageMaker's endpoints and batch transform.

The front process reads HTTP and queues requests. It never imports MXNet or parses a body, so it
answers `/ping` even when the workers are busy. Workers come from a fork server and run `handlers`.
"""
