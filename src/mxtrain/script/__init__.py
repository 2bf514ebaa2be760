"""Runs users' own training code: script mode and the function interface."""
