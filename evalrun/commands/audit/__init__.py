"""`evalrun sample` and `evalrun audit`, which measure production from a few labelled rows."""
