site_name: Fabrica
site_description: Put your ChatGPT subscription to work from the shell and from Python.
site_dir: dist/site
use_directory_urls: false # so that the built site also opens from disk
strict: true
hooks: [scripts/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/
exclude_docs: "!.fabric" # the example team, which the hooks bring in

theme:
  name: material
  font: false # nothing is loaded from another host
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # GitHub's anchors

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Recipes: recipes.md
  - Guides:
      - Set up:
          - guides/sign-in.md
          - guides/models.md
          - guides/local-model.md
          - guides/credits.md
      - Commands:
          - guides/run.md
          - guides/chat.md
          - Work on a project: guides/code.md
          - Editors: guides/editors.md
          - guides/review.md
          - guides/commits.md
          - guides/batch.md
          - guides/eval.md
          - guides/sessions.md
      - Tools:
          - guides/tools.md
          - guides/mcp.md
          - guides/skills.md
      - Python:
          - guides/agents.md
          - guides/applications.md
          - guides/frameworks.md
          - guides/testing.md
          - guides/tracing.md
      - Several agents:
          - guides/fabric.md
          - guides/router.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/troubleshooting.md
      - reference/limits.md
      - reference/undo.md
      - reference/credits.md
      - reference/providers.md
      - reference/tools.md
      - reference/git-tools.md
      - reference/mcp.md
      - reference/batch.md
      - reference/manifest.md
      - reference/fabric-api.md
      - reference/router.md
      - reference/migrating.md
      - Python API:
          - fabrica: reference/api.md
          - reference/api/batch.md
          - reference/api/bootstrap.md
          - reference/api/coding.md
          - reference/api/commit.md
          - reference/api/fabric.md
          - reference/api/integrations.crewai.md
          - reference/api/integrations.langchain.md
          - reference/api/integrations.openai.md
          - reference/api/integrations.pydantic_ai.md
          - reference/api/integrations.strands.md
          - reference/api/models.md
          - reference/api/review.md
          - reference/api/router.md
          - reference/api/sessions.md
          - reference/api/skills.md
          - reference/api/testing.md
          - reference/api/tools.md
          - reference/api/pytest_fabrica.md
          - reference/api.ko.md
  - Background:
      - background/security.md
      - background/sandbox.md
      - background/performance.md
      - background/scale.md
      - background/architecture.md
      - observations/README.md
