PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-quick lint docs install

run: $(INSTALLED)
	$(BIN)/fedmeta run scenarios/shakespeare_shared.toml

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

test-quick: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "fedmeta needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, this downloads torch and takes some minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[demo,dev,docs,onnx,pretrained]"
	$(BIN)/python -m compileall -q fedmeta
	$(BIN)/python -m fedmeta.training.warm_up
	touch $@
