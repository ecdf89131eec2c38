"""The shared kernel: messages, events, usage, errors and ports. It does no I/O."""
