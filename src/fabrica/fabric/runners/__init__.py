"""What runs a fabric agent: one module a runtime, each importing its framework only when it is chosen."""
