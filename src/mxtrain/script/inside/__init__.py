"""What runs inside a script's own processes.

A script's requirements may replace pydantic, boto3 or anything else but MXNet and numpy, so
nothing here imports those.
"""
