"""One module for each resource, and the checks of a job's submission."""
