repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: scripts/uv run --group lint ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: scripts/uv run --group lint ruff format --force-exclude
        language: system
        types: [python]
      - id: import-rules
        name: import rules
        entry: scripts/uv run --group lint lint-imports --no-cache
        language: system
        files: ^src/
        pass_filenames: false
