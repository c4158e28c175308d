# Needs make, Python 3.14 or newer and a C++ compiler. Each target builds .venv when it must.
#   make run [CORPUS=asc] [ARGS="05 -p distance 20"]    execute the notebooks and write a report
#   make lab                                            open copies of the notebooks in JupyterLab
#   make test                                           ruff, mypy, pytest and nbval
#   make bench                                          measure speed against other tools
#   make notebooks                                      store the notebooks' output on demo again

VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON_COMMANDS = "py -3.14" py
BIN = $(VENV)/Scripts
else
PYTHON_COMMANDS = python3.14 python3 python3.15
BIN = $(VENV)/bin
endif
# pip would rather compile a newer release than take an older wheel, as on Intel Macs.
INSTALL = $(BIN)/python -m pip install --disable-pip-version-check --prefer-binary
CHECK_PYTHON = -c 'import sys; sys.exit(1) if sys.version_info < (3, 14) else print(sys.executable, end="")'
export CORPUS

.PHONY: run lab test bench notebooks

run: $(VENV)/.installed
	$(BIN)/python -m speakerlab run $(if $(value CORPUS),--corpus "$$CORPUS") $(ARGS)

lab: $(VENV)/.installed
	$(BIN)/python -m speakerlab lab my-notebooks $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	SPEAKERLAB_CACHE="$(abspath $(VENV))/cache" $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile \
		--nbval --nbval-current-env --doctest-modules --ignore tests/store_notebooks.py notebooks tests speakerlab

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

notebooks: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python tests/store_notebooks.py notebooks/*.ipynb

$(VENV)/.installed: pyproject.toml | $(VENV)/.hmmlearn
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(VENV)/.hmmlearn
	$(INSTALL) --editable ".[$*]"
	@touch $@ $(VENV)/.installed

# hmmlearn has no wheel for Python 3.14 or newer. It is built first, so that a missing compiler gives one line.
$(VENV)/.hmmlearn: | $(VENV)/pyvenv.cfg
	@$(BIN)/python $(CHECK_PYTHON) >/dev/null 2>&1 || \
		{ echo "$(VENV) has no Python 3.14 or newer; delete that directory and run make again" >&2; exit 1; }
	@$(INSTALL) --no-deps hmmlearn >$@.log 2>&1 || { \
		if grep -qi "failed.* build.* hmmlearn" $@.log; then \
			echo "hmmlearn needs a C++ compiler and Python's headers to build (see $@.log); install them," \
				"or use conda: conda env create -f environment.yml"; \
		else cat $@.log; fi >&2; exit 1; }
	@touch $@

# Python 3.14 comes first, because onnxruntime has no build for 3.15. Each command is also tried from /, because
# pyenv refuses to start any Python here if the version in .python-version is not installed.
$(VENV)/pyvenv.cfg:
	@python=$$(for command in $(if $(PYTHON),"$(PYTHON)",$(PYTHON_COMMANDS)); do for directory in . /; do \
		(cd $$directory && $$command $(CHECK_PYTHON)) 2>/dev/null && exit; done; done) || \
		{ echo "speakerlab needs Python 3.14 or newer; install it, or name it: make PYTHON=/path/to/python3.14" >&2; exit 1; }; \
	echo "$$python -m venv $(VENV)"; "$$python" -m venv $(VENV) || { rm -f $@; exit 1; }
