"""Batches on Temporal. Only `server` can be imported without the `temporal` extra."""
