"""The home of `decomposer`, the facade."""
