# Every target sets up what it needs. Only Python 3.11 or later and make have to be there.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
TREE := .build/tree

export ORT_DISABLE_TELEMETRY := 1

.PHONY: lint types tree

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: tree
	cd $(TREE) && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml $(or $(ONLY),-p tilewright)

# mypy and import-linter do not follow pyproject.toml's package-dir table, so they get the installed shape in links.
tree:
	@mkdir -p $(TREE)/tilewright
	@for path in tilewright/* compiler db tuner; do ln -sfn "$(CURDIR)/$$path" $(TREE)/tilewright/$${path##*/}; done
	@find -L $(TREE)/tilewright -maxdepth 1 -type l -exec rm {} +
