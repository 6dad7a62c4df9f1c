"""The formats of model APIs. Each module with a WIRE is a provider, and can also serve a judge."""
