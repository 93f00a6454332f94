"""One module for each kind of column. `base.Kind` is the interface, and `registry` lists them."""
