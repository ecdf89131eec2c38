"""Git: read-only queries, the commit call, and the tools on top of them."""
