# Each target installs what it needs, from uv.lock, into .venv.
#
#   make run      serve stockroom             ARGS="--port 9000"
#   make test     run the tests               ARGS="tests/core -x"  WORKERS=0
#   make test-newest    some of the tests on the newest Python
#   make test-lowest    some of the tests on the oldest version of each dependency
#   make test-compiled  some of the tests on a wheel, in which lastcall.http is compiled
#   make test-chaos     a short chaos run
#   make lint     check style, types and imports
#   make docs     build the manual into site/, and fail on a broken link
#   make bench    run the benchmarks          ARGS="lost --quick"
#   make bench-lowest   the benchmark `lost` on the oldest version of each dependency
#   make chaos    run stockroom under faults  ARGS="--seed 7 --seconds 120"
#   make test-apps      stop apps that are built on other libraries  ARGS="-k mcp"
#   make test-whole-apps  stop whole applications from PyPI          ARGS="-k gradio"
#   make test-heavy-apps  the same for those that are slow to start
#   make compare-apps   all of those beside uvicorn, as a table      ARGS="arq gradio"
#   make score-corpus   the census on other people's loops           ARGS="--held-out"
#   make drill    roll out stockroom, loaded  ARGS="--html drill.html"
#   make check-deploy   try deploy/ on a real API server, Compose and k6
#   make test-platforms run deploy/ on Docker, systemd and Kubernetes in QEMU  ARGS="-k docker"
#
# PYTHON=python3.13 chooses the interpreter, and .venv keeps it from then on.

PYTHON ?= $(shell test -x .venv/bin/python && echo .venv/bin/python || echo python3)
# The tests mostly wait for processes and timeouts, so three for each core keep the cores busy.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(3 * (os.cpu_count() or 1), 8))')
ARGS =

NEWEST_VERSION := 3.14
NEWEST := .tools/python-$(NEWEST_VERSION)
UV_VERSION := 0.13.15
UV_HOME := .tools/uv-$(UV_VERSION)
UV := $(UV_HOME)/bin/uv
# A path, because uv would read `python3` as "any Python 3".
ENVIRONMENT = .venv
SYNC = UV_PROJECT_ENVIRONMENT=$(ENVIRONMENT) $(UV) sync --locked --inexact --no-python-downloads \
	--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"

# Only a wheel is compiled, so an editable install need not fetch the compiler.
EDITABLE = HATCH_BUILD_NO_HOOKS=true $(SYNC)

# Some images set this. uv compiles nothing, so each of the tests' servers would compile it all anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help run test test-newest test-apps compare-apps lint docs bench chaos drill check-deploy
.PHONY: test-chaos test-lowest bench-lowest install install-apps install-lowest check-python
.PHONY: test-platforms test-whole-apps test-heavy-apps score-corpus
.PHONY: test-compiled install-compiled
.NOTPARALLEL:

help:
	@sed -n '/^#/!q; s/^# \{0,1\}//p' Makefile

# make passes SIGTERM only to its own child, so no shell may stand between it and the server.
run: | $(UV)
	@$(EDITABLE) --no-dev --all-extras
	exec .venv/bin/lastcall serve stockroom:app $(ARGS)

test: install
	exec .venv/bin/pytest -n $(WORKERS) --dist worksteal $(ARGS)

# The code branches on the version of Python. These are the packages where it matters.
test-newest: | $(NEWEST)/bin/python
	@$(MAKE) --no-print-directory install PYTHON=$(NEWEST)/bin/python ENVIRONMENT=$(NEWEST)-venv
	exec $(NEWEST)-venv/bin/pytest -n $(WORKERS) --dist worksteal $(ARGS) \
		$(wildcard $(addprefix tests/,core census process parent server http))

$(NEWEST)/bin/python:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(NEWEST)" \
		--override-channels --channel conda-forge python=$(NEWEST_VERSION)

COMPILED := .tools/compiled
test-compiled: install-compiled
	exec $(COMPILED)/bin/pytest -n $(WORKERS) --dist worksteal \
		$(or $(ARGS),$(addprefix tests/,http server asgi))

LOWEST := .tools/lowest
LOWEST_TESTS = $(addprefix tests/,http server cli postgres redis workers/test_gunicorn.py parent/test_server.py) \
	$(addprefix tests/stockroom/test_,bad_input.py deliveries.py orders.py products.py)
# The one test that is left out needs two majors of PostgreSQL, and the oldest bundle has one.
test-lowest: install-lowest
	exec $(LOWEST)/bin/pytest -n $(WORKERS) --dist worksteal -W ignore::DeprecationWarning \
		-k 'not the_major_version_that_wrote_it' $(or $(ARGS),$(LOWEST_TESTS))

test-apps: install install-apps $(if $(ARGS),,test-whole-apps)
	exec .venv/bin/pytest -n $(WORKERS) --dist worksteal tests/apps/check_stacks.py $(ARGS)

# These install themselves into .tools/whole. Each takes a core to start, and Gradio allows it 5 s.
test-whole-apps: install
	exec .venv/bin/pytest -n auto --maxprocesses 4 tests/apps/check_applications.py -k 'not heavy' $(ARGS)

test-heavy-apps: install
	exec .venv/bin/pytest tests/apps/check_applications.py -k heavy $(ARGS)

score-corpus: install install-apps
	exec .venv/bin/python -m tests.corpus $(ARGS)

test-chaos: install
	exec .venv/bin/pytest tests/chaos/check_run.py $(ARGS)

compare-apps: install install-apps
	exec .venv/bin/python -m tests.apps $(ARGS)

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --strict
	.venv/bin/lint-imports --no-logo

docs: | $(UV)
	@$(EDITABLE) --all-extras --group docs
	.venv/bin/python -m tests.docs.reference
	rm -rf site
	.venv/bin/sphinx-build --quiet --fail-on-warning docs site
	@echo "The manual is in site/index.html"

bench: install-compiled
	exec $(COMPILED)/bin/python -m tests.benchmarks $(ARGS)

bench-lowest: install-lowest
	exec $(LOWEST)/bin/python -m tests.benchmarks $(or $(ARGS),lost)

chaos: install
	exec .venv/bin/python -m tests.chaos $(ARGS)

# The drill's replicas get a scratch database, and none of your keys, limits or Redis.
drill: install
	STOCKROOM_API_KEYS= STOCKROOM_RATE_LIMIT= REDIS_URL= \
	exec .venv/bin/lastcall drill stockroom:app --postgres --notice 2s --rate 100 \
		--setup 'PUT /products/tea {"name": "Green tea", "price": "9.90", "stock": 1000000}' \
		--path 'POST /orders {"items": [{"sku": "tea", "quantity": 1}]}' --path /products/tea \
		--verify-path '{location}' $(ARGS)

# Apart from `test`, since these fetch large programs into .tools.
check-deploy: install
	exec .venv/bin/pytest --verbose --timeout 1800 tests/deploy/check_*.py $(ARGS)

# Needs root, debootstrap, buildah, micromamba and qemu-system-x86. It keeps 7 GB in .tools.
test-platforms: install
	exec .venv/bin/pytest --verbose --capture no --timeout 7200 tests/platforms/check_*.py $(ARGS)

install: | $(UV)
	@$(EDITABLE) --all-extras

# A build that cannot compile falls back on the source, so the import makes sure.
install-compiled: ENVIRONMENT = $(COMPILED)
install-compiled: | $(UV)
	@$(SYNC) --all-extras --no-editable --reinstall-package lastcall
	@$(COMPILED)/bin/python -c 'import lastcall.http.compiled__mypyc'

install-apps: ENVIRONMENT = .tools/apps
install-apps: | $(UV)
	@$(EDITABLE) --no-dev --group apps

# The oldest that have wheels for this Python.
install-lowest: | $(UV)
	@$(UV) venv --quiet --allow-existing --no-python-downloads $(LOWEST) \
		--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	@$(UV) pip compile --quiet --python $(LOWEST) --all-extras --no-deps --only-binary :all: \
		--resolution lowest-direct pyproject.toml >$(LOWEST)/pins.txt
	@$(UV) pip install --quiet --python $(LOWEST) -r $(LOWEST)/pins.txt -r tests/lowest.txt --editable .

# Debian ships pip and ensurepip apart from Python. Either one will do.
$(UV): | check-python
	@rm -rf $(UV_HOME)
	@if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore \
		$(PYTHON) -m pip install --quiet --only-binary uv --target $(UV_HOME) uv==$(UV_VERSION); \
	elif $(PYTHON) -c 'import ensurepip' 2>/dev/null; then \
		$(PYTHON) -m venv $(UV_HOME) && \
		PIP_USER=0 $(UV_HOME)/bin/python -m pip install --quiet --only-binary uv uv==$(UV_VERSION); \
	else \
		echo "$(PYTHON) has neither pip nor ensurepip, and one is needed to fetch uv." >&2; \
		echo "On Debian or Ubuntu, run: sudo apt-get install python3-venv" >&2; \
		exit 1; \
	fi

check-python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "$(PYTHON) is missing or older than 3.11. Name another: make PYTHON=python3.12" >&2; \
		exit 1; }
