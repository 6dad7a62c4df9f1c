"""The search for a better classifier, on dev rows, and the test of its winner on the holdout."""
