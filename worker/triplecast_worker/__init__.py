"""The worker: it claims jobs and runs them in a child process."""
