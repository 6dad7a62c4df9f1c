"""What the tests share: a loopback model API, and a project folder to run the CLI in."""
