# Every target sets up what it needs in .venv. `make help` lists them.

PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv

RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest --numprocesses auto --dist worksteal

.PHONY: help demo test test-all test-integration lint bench fuzz clean
.NOTPARALLEL:
.DELETE_ON_ERROR:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1|/p' Makefile | awk -F'|' '{ printf "%-24s%s\n", $$1, $$2 }'

demo: $(VENV)/.with-plot ## deblur an image with a generated gradient
	$(RUN) examples/deblur.py --picture build/deblur.png

test: $(VENV)/.with-test ## the tests that need no framework
	$(PYTEST) -m "not integration" $(ARGS)

test-integration: $(addprefix $(VENV)/.with-,test torch jax dask) ## PyTorch, JAX, Dask, long programs, and installing the package
	$(PYTEST) -m integration $(ARGS)

test-all: test test-integration ## both of the above

lint: $(VENV)/.with-lint ## ruff, and mypy in strict mode
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy

bench: $(VENV)/.with-bench ## every benchmark, beside its peers
	$(RUN) benchmarks/race.py --save build/race.json
	$(RUN) benchmarks/report.py build/race.json --plot build/speed.png
	$(RUN) benchmarks/race.py benchmarks/unseen.py
	$(RUN) benchmarks/wide.py
	$(RUN) benchmarks/scaling.py
	$(RUN) benchmarks/numpy_backend.py
	$(RUN) benchmarks/doors.py
	$(RUN) benchmarks/calls.py
	$(RUN) benchmarks/memory.py
	$(RUN) benchmarks/sparse.py

fuzz: $(VENV)/.with-test ## random programs, on both back ends
	$(RUN) tests/fuzz/run.py $(ARGS)

clean: ## remove the environment and all that was built
	rm -rf $(VENV) build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tensorad needs Python 3.11 or later: pass PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

# The project, with one of the extras in pyproject.toml.
$(VENV)/.with-%: pyproject.toml $(VENV)/.created
	$(RUN) -m pip install --quiet --editable '.[$*]' $(PINS)
	@touch $@

$(VENV)/.with-torch $(VENV)/.with-bench: PINS = '$(TORCH)'
