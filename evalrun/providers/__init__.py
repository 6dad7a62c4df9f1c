"""From an example to a prediction. Each provider owns its options, and states what it can do."""
