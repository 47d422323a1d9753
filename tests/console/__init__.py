"""A package, so that the browser closes after this folder: its event loop would break later tests."""
