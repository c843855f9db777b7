# Needs only Python 3.11 or later and make: uv is installed into .tools, the rest from uv.lock.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked --python $(PYTHON)

.PHONY: demo test lint examples reports calibrate benchmark

demo: $(UV)
	mkdir -p build
	$(RUN) --no-dev probreg run models/kidiq.toml --report build/kidiq.html

test: $(UV)
	$(RUN) pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

# Runs the notebooks, storing their outputs, and rewrites the API reference.
examples: $(UV)
	$(RUN) jupyter execute --inplace docs/notebooks/*.ipynb
	$(RUN) python docs/build_api.py

reports: $(UV)
	for model in models/*.toml; do \
		$(RUN) probreg run $$model --report reports/$$(basename $$model .toml).html >/dev/null || exit; \
	done

calibrate: $(UV)
	$(RUN) pytest -m long -n auto --maxprocesses 4 --dist worksteal
	PYTHONPATH=tests $(RUN) python -m studies

benchmark: $(UV)
	$(RUN) python -m benchmarks --limit 120
	$(RUN) python -m benchmarks.calls
	$(RUN) python -m benchmarks.parquet

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet "uv>=0.14,<0.15"
