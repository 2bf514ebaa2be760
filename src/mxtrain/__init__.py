"""A SageMaker training container for Apache MXNet."""
