"""Code that runs inside a script's own processes.

A script's requirements may replace any package except MXNet and numpy, so nothing here imports
pydantic, boto3 or the like.
"""
