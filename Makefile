# Run as root on Debian or Ubuntu. Each target first sets up whatever it is missing.
BIN := .venv/bin
INPUTS := .cache/bench

.PHONY: setup run test test-docker test-deployment test-vm test-kills lint bench soak proto

setup: .venv/installed
	@bin/install-packages bubblewrap libseccomp2 git
	@$(BIN)/python -m compileall -q proto policies runtimes server client

.venv/installed: pyproject.toml
	@bin/install-packages python3 python3-venv
	test -x $(BIN)/pip || python3 -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

run: setup
	./bin/agentfense-server $(ARGS)

# The packages are the ordinary tools that the tests run inside sandboxes.
test: setup
	@bin/install-packages git gcc libc6-dev sqlite3 nodejs procps e2fsprogs tmux curl openssl iproute2 \
		libnss-wrapper python3-pip
	@command -v npm > /dev/null || bin/install-packages npm
	$(BIN)/pytest -q $(ARGS)

test-docker: setup
	tests/make-images
	$(BIN)/pytest -q -m docker $(ARGS)
	$(BIN)/pytest -q --image busybox $(ARGS)
	$(BIN)/pytest -q --image debian $(ARGS)

test-deployment: setup
	tests/make-images
	$(BIN)/pytest -q -m deployment --timeout=1800 $(ARGS)

test-vm: setup
	tests/vm/run $(BIN)/pytest -q --color=no -p no:cacheprovider --timeout=600 -m cgroup_v2 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-kills: setup
	KILLS=1000 $(BIN)/pytest -q --timeout=0 tests/test_crashes.py -k random_kills

bench: setup $(INPUTS)/complete
	@bin/install-packages gcc libc6-dev curl openssl
	tests/make-images
	$(BIN)/python -m bench.run $(ARGS)

soak: setup
	@bin/install-packages curl openssl
	$(BIN)/python -m bench.soak $(ARGS)

$(INPUTS)/complete: Makefile | setup
	rm -rf $(INPUTS)
	$(BIN)/pip install --quiet --no-deps --no-compile --target $(INPUTS)/django 'django==5.2.*'
	$(BIN)/pip install --quiet --no-deps --no-compile --target $(INPUTS)/large 'ansible==10.7.0' 'plotly==5.24.1'
	$(BIN)/pip download --quiet --no-deps --no-binary brotli --dest $(INPUTS)/brotli 'brotli==1.1.0'
	tar -C $(INPUTS)/brotli --strip-components=1 -xf $(INPUTS)/brotli/*.tar.gz
	touch $@

proto: setup
	$(BIN)/python proto/generate.py
	$(BIN)/python proto/error_reference.py
