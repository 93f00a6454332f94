"""The table on a GPU. Shapes are fixed and nothing is read back, so a step can be replayed."""
