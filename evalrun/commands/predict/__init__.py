"""`evalrun predict`, which labels rows that have no gold label."""
