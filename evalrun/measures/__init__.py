"""From results to numbers. Each measure describes itself in a `MeasureSpec`, beside its computation."""
