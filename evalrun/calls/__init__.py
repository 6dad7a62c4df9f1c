"""HTTP calls that are cached, retried, paced and held to a budget. Nothing here knows of chat."""
