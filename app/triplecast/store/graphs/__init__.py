"""Graphs, with their labels and triples."""
