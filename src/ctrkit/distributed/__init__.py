"""Distributed training and scoring: all that knows about ranks."""
