PYTHON ?= python3
BIN := .venv/bin

TOOLS := postgresql=18.6 seaweedfs=4.18 docker-compose=5.5.1 etcd=3.4.16 kubernetes-server=1.34.3 \
	kubernetes-client=1.34.3

.PHONY: run test test-cluster lint

run: .venv/installed
	$(BIN)/ml2p run

test: .venv/installed
	$(BIN)/pytest

# In namespaces of their own: the services reach only loopback, and none outlives the tests.
test-cluster: .venv/installed .tools/installed
	PATH="$(CURDIR)/.tools/bin:$$PATH" unshare --map-root-user --net --pid --kill-child --mount-proc \
		$(BIN)/pytest --exitfirst tests/cluster

.tools/installed: Makefile
	rm -rf .tools
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools --override-channels --channel conda-forge $(TOOLS)
	touch $@

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cluster,dev]'
	touch $@
