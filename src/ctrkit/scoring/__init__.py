"""Scoring an export, without torch."""
