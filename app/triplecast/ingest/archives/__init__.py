"""Compressed files, zip and tar archives, and the data sets that come in them."""
