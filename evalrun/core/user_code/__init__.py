"""Loads, hashes and calls the user's own Python code.

`loading` imports it and `hashing` identifies it, with `modules` and `installed` to find which modules are the
user's. `edits` and `state` deal with code that is already in memory, as in a notebook.
`calling` runs it under a timeout, and `model_classes` uses a Pydantic model.
The `earlier_*` modules run an earlier commit's code in a separate process.
"""
