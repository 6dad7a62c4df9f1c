"""The public Python API. `evalrun.run()` tests a classifier, and `evalrun.load()` ships it."""
