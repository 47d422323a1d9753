"""The geometry of TransE and TransH, and the model file."""
