"""The job queue, and the workers that serve it."""
