"""Measures of a model, computed from its scores."""
