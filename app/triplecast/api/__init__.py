"""The HTTP API: routes, and the middleware around them."""
