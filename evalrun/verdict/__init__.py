"""From measures to a verdict: the gate, comparisons and early stopping. Nothing here reads or writes."""
