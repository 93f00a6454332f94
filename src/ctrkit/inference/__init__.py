"""Scoring files and requests."""
