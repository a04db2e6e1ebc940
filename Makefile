PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready

.PHONY: install demo test lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[dev,ray,vertical]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/farmfed demo $(if $(DATA),--data '$(DATA)')

test: $(READY)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

bench: $(READY)
	$(BIN)/python benchmarks/goals.py $(OPTIONS)
