"""A reader for each file format, and the detection that chooses one."""
