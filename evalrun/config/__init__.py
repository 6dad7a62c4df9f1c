"""From a YAML file to checked settings."""
