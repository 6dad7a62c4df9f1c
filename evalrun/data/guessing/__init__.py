"""For `init`: how a file is probably meant to be read. Start at `roles.py`."""
