# Needs only Python, make and git. uv is installed under .tools if it is missing.
VENV ?= .venv
PYTHON ?=
PYTEST_FLAGS ?=
OLDEST_PYTHON = 3.11
UV = scripts/uv
INPUTS = pyproject.toml $(wildcard constraints/*.txt)
EXTRAS = acp,local,mcp,openai,pydantic-ai,langgraph,strands,vendor,parquet,temporal,otel
LIVE = FABRICA_RUN_LIVE_CODEX_TESTS=1 $(VENV)/bin/pytest -m live_codex tests/live

# The prompt travels in the environment, unexpanded, so that quotes and dollar signs stay text.
unexport PROMPT
export RUN_PROMPT := $(or $(value PROMPT),Reply with the single word: pong)

.PHONY: help run commit test test-lowest check test-interop test-frameworks test-crewai test-wheel soak bench constraints
.PHONY: docs reference deps-tree deps-outdated deps-audit test-live-codex test-live-runtime run-live-cli
.DELETE_ON_ERROR:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "%-18s %s\n", $$1, $$2}'

run: $(VENV)/.installed ## Answer PROMPT="..." on your ChatGPT plan, or on the embedded model if you are not signed in
	@scripts/first-run $(VENV) "$$RUN_PROMPT"

commit: $(VENV)/.installed ## Write a message for the staged change, ask, and commit
	@$(VENV)/bin/fabrica commit

test: $(VENV)/.installed ## The offline test suite
	$(VENV)/bin/pytest -q -n auto --maxprocesses 8 $(PYTEST_FLAGS)

test-lowest: .venv-lowest/.installed ## The same, on the lowest versions that pyproject.toml allows
	.venv-lowest/bin/pytest -q -n auto --maxprocesses 8 $(PYTEST_FLAGS)

check: .venv-interop/.installed ## Format, lint, types, import rules and the manual
	.venv-interop/bin/ruff format --check .
	.venv-interop/bin/ruff check .
	.venv-interop/bin/mypy
	.venv-interop/bin/lint-imports --no-cache
	.venv-interop/bin/python scripts/reference --check
	.venv-interop/bin/mkdocs build

docs: .venv-docs/.installed ## Serve the manual at http://127.0.0.1:8000
	.venv-docs/bin/mkdocs serve

reference: .venv-docs/.installed ## Write the command and API references from the code
	.venv-docs/bin/python scripts/reference

test-interop: test-frameworks test-crewai ## Real frameworks, Codex CLI, MCP, Temporal (Linux)

test-frameworks: .venv-interop/.installed .tools/.installed
	scripts/isolated .venv-interop/bin/python -m pytest -q -n 2 --dist loadfile tests/interop -m "not crewai" $(PYTEST_FLAGS)

test-crewai: .venv-crewai/.installed .tools/.installed
	scripts/isolated .venv-crewai/bin/python -m pytest -q tests/interop -m crewai $(PYTEST_FLAGS)

test-wheel: ## Install the wheel and a git URL outside the checkout, and use them
	scripts/check-install

soak: .venv-interop/.installed .tools/.installed ## Heavy checks: kills, gigabytes, fuzzing (Linux)
	scripts/isolated .venv-interop/bin/python -m pytest -q -s --timeout 3600 tests/soak

bench: $(VENV)/.installed .tools/.installed ## Fabrica beside four frameworks (Linux)
	benchmarks/run $(SCENARIOS)

constraints: ## Pin the newest versions that work together. `scripts/pin` pins only what is new
	scripts/pin --upgrade

deps-tree: $(VENV)/.installed ## The installed dependency tree
	$(UV) pip tree --python $(VENV) --package fabrica-agents

deps-outdated: $(VENV)/.installed ## Direct dependencies that have newer versions
	$(UV) pip tree --python $(VENV) --package fabrica-agents --depth 1 --outdated

deps-audit: ## Known vulnerabilities in the pinned versions
	$(UV) tool run pip-audit --disable-pip --no-deps -r constraints/main.txt

test-live-codex: $(VENV)/.installed ## Opt-in: the transport against the real backend, with your login
	$(LIVE) -s -k transport

test-live-runtime: $(VENV)/.installed ## Opt-in: the runtime against the real backend, with your login
	$(LIVE) -s -k runtime

run-live-cli: $(VENV)/.installed ## Opt-in: PROMPT="..." on the real backend, with no fallback
	@$(VENV)/bin/fabrica run --provider codex --prompt "$$RUN_PROMPT" </dev/null

# $(call install,CONSTRAINTS,WHAT,PYTHONS THAT WILL DO)
install = @echo "Installing into $(@D) ..." >&2; \
	{ [ -x $(@D)/bin/python ] || $(UV) venv -q $(if $(or $(PYTHON),$(3)),--python '$(or $(PYTHON),$(3))') $(@D); } && \
	$(UV) pip install -q --python $(@D) -c constraints/$(1).txt $(2) && touch $@

$(VENV)/.installed: $(INPUTS)
	$(call install,main,-e . --group test)

# The pins first, so that the test tools and the indirect dependencies move only if they must.
.venv-lowest/.installed: $(INPUTS)
	$(call install,main,-e . --group test,$(OLDEST_PYTHON))
	$(UV) pip compile -q --python $(@D) --no-deps --resolution lowest-direct pyproject.toml >$(@D)/lowest.txt
	$(UV) pip install -q --python $(@D) -r $(@D)/lowest.txt -e .

.venv-interop/.installed: $(INPUTS)
	$(call install,main,-e '.[$(EXTRAS)]' --group interop --group lint --group docs)

.venv-docs/.installed: $(INPUTS)
	$(call install,main,-e . --group docs)

CREWAI = '.[crewai,mcp]'
CREWAI_PYTHONS = >=3.11,<3.14
.venv-crewai/.installed: $(INPUTS)
	$(call install,crewai,-e $(CREWAI) --group test,$(CREWAI_PYTHONS))

.tools/.installed: scripts/install-tools .venv-interop/.installed
	scripts/install-tools
	@touch $@
