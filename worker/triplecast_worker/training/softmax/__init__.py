"""The default recipe: cross-entropy over shared negatives."""
