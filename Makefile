# Each target sets up what it needs. The demo has its own small environment, so it never waits for torch.
PYTHON ?= python$(file < .python-version)
DEV := .venv/bin
DEVICE := .venv-device/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint schema models benchmarks lettuce-benchmark speed-benchmark growth-benchmark fault-benchmark center-benchmark training-benchmark papers-benchmark system-packages

demo: .venv-device/ready
	$(DEVICE)/leafwatch demo $(ARGS)

# Many tests wait for a broker or a timer, so three workers saturate two cores. More threads in each would only contend.
test: system-packages .venv/ready
	OMP_NUM_THREADS=1 $(DEV)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/lint-imports --no-cache
	$(DEV)/mypy

schema: .venv/ready
	$(DEV)/leafwatch schema event > docs/event.schema.json
	$(DEV)/leafwatch schema settings > docs/settings.schema.json

models: .venv/ready
	$(DEV)/leafwatch train starters "$(LEAFWATCH_DATA)" --out models

benchmarks: system-packages .venv/ready
	$(DEV)/python benchmarks/accuracy.py
	PYTHONPATH=tests $(DEV)/python benchmarks/patrol.py
	PYTHONPATH=tests $(DEV)/python benchmarks/line.py

lettuce-benchmark: .venv/ready
	$(DEV)/python benchmarks/real_lettuce.py $(ARGS)

speed-benchmark: system-packages .venv/ready
	PYTHONPATH=tests $(DEV)/python benchmarks/speed.py $(ARGS)

growth-benchmark: system-packages .venv/ready
	PYTHONPATH=tests $(DEV)/python benchmarks/growth.py $(ARGS)

fault-benchmark: system-packages .venv/ready
	PYTHONPATH=tests $(DEV)/python benchmarks/faults.py $(ARGS)

center-benchmark: system-packages .venv/ready
	PYTHONPATH=tests $(DEV)/python benchmarks/center.py $(ARGS)
	PYTHONPATH=tests $(DEV)/python benchmarks/annotation_loop.py

training-benchmark: .venv/ready
	$(DEV)/python benchmarks/training.py $(ARGS)

papers-benchmark: .venv/ready
	$(DEV)/python benchmarks/papers.py $(ARGS)

# The tests run a real broker, database server, browser and systemd, compile a GenTL producer, and trace connections.
PROGRAMS := mosquitto mosquitto_passwd cc chromium systemd-analyze strace mkfs.ext4 openssl ps pg_ctlcluster
PACKAGES := mosquitto gcc libc6-dev chromium systemd strace e2fsprogs openssl procps postgresql
system-packages:
	@PATH="$$PATH:/usr/sbin"; which $(PROGRAMS) > /dev/null || \
		{ $(AS_ROOT) apt-get update && $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -y $(PACKAGES); }

.venv/ready: pyproject.toml constraints.txt deploy/versions.txt
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --constraint constraints.txt --editable '.[center,train,dev]'
	touch $@

.venv-device/ready: pyproject.toml
	$(PYTHON) -m venv .venv-device
	$(DEVICE)/pip install --quiet --editable '.[center]'
	touch $@
