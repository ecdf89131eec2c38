"""The one agent loop. It does no I/O of its own. Start reading at `loop.py`."""
