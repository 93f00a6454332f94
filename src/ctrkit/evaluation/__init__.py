"""Metrics, slices, comparisons, explanations and the report."""
