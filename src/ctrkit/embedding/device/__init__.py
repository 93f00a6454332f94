"""The embedding table on a GPU. Steps have fixed shapes and never sync, to suit CUDA graphs."""
