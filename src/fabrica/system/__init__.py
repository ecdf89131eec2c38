"""The machine: settings, files, child processes, HTTP."""
