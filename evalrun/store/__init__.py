"""The run file, the store of saved runs, and the guard on the holdout."""
