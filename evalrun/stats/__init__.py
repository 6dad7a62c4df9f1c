"""Pure statistics. Nothing here knows about configs, runs or files."""
