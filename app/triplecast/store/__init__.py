"""Tables, queries and files. No other package contains SQL."""
