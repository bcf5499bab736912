PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-real test-aarch64 soak bench-fleet bench-flower lint docs reference install

demo: install
	$(BIN)/fedprompt demo $(if $(DATA),--data "$(DATA)")

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# The slow ones: pretrained models, real crops from FEDPROMPT_DATA, fresh installs, and the manual.
test-real: .venv/.dev
	$(BIN)/pytest -m real

# The serving install and its tests on an emulated Jetson's CPU, with qemu-user and micromamba.
test-aarch64: .venv/.dev
	tests/aarch64/run.sh $(BIN)/python

# 30 simulated days of faults, on Linux with Mosquitto. The namespace lets it mount a small disk.
soak: .venv/.dev
	SOAK_DAYS=30 OMP_NUM_THREADS=1 unshare -Urm $(BIN)/pytest -m real -s tests/soak -k month

# 1,000 devices in a round, 10,000 connected, and 100 kills, on Mosquitto. Run it on a quiet machine.
bench-fleet: .venv/.dev
	$(BIN)/python -m benchmarks.fleet --connected 10000

# The same round in Flower, which pins other versions of our dependencies.
bench-flower: .venv/.dev
	$(PYTHON) -m venv .flower
	.flower/bin/pip install --quiet --disable-pip-version-check flwr==1.42.0
	$(BIN)/python -m benchmarks.fleet --flower .flower/bin/python --kills 0

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link or anchor fails it, as does a page with no way to it.
docs: .venv/.docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

# Writes docs/reference anew from the code. `make test` fails until it is current.
reference: .venv/.dev
	$(BIN)/python -m tests.reference

install: .venv/.all

# .venv/.EXTRA records that the extra is installed.
.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check -e '.[$*]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("fedprompt needs Python 3.10 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
