"""How the bytes of a request reach the server, and those of its answer come back: by POST, or on a WebSocket."""
