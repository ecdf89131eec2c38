"""The tools that read, search, edit and patch the files of a workspace."""
