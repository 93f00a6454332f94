"""The one embedding table: lookup, gradients and sparse optimizers."""
