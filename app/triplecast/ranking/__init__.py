"""Exact ranking by distance: 8-bit codes, the scan, top k and metrics."""
