PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
comma := ,

# Drivers before 580 run CUDA 12 alone. Later ones run its wheels too, so an environment that has them keeps them.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -Eom1 '^[0-9]+')
CUDA := $(shell [ -e .venv/cuda12 ] || { [ 0$(DRIVER) -ge 535 ] && [ $(DRIVER) -lt 580 ]; } && echo 12 || echo 13)
GPU_EXTRA := $(if $(DRIVER),$(comma)cuda$(CUDA))
TENSORRT := $(if $(filter 12,$(CUDA)),tensorrt-cu12,tensorrt)
CONSTRAINTS := constraints$(if $(filter 12,$(CUDA)),-cuda12).txt

.PHONY: install serve test test-arm container-test constraints lint gpu-check gpu-kit

install: .venv/installed

serve: .venv/installed-serve
	$(BIN)/dcformer serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

# The numba backend's `neon` on any other processor. It needs micromamba, and Debian's qemu-user-static.
ARM := $(CURDIR)/.venv/arm
test-arm: .venv/installed-dev
	test -d $(ARM) || micromamba create --quiet --yes --prefix $(ARM) --platform linux-aarch64 --channel conda-forge \
		python=$(shell cat .python-version) libstdcxx sysroot_linux-aarch64=2.28
	$(BIN)/pip install --quiet --no-warn-conflicts --upgrade --target $(ARM)/site --only-binary=:all: \
		$(foreach glibc,17 27 28,--platform manylinux_2_$(glibc)_aarch64) \
		filelock joblib numba platformdirs psutil pydantic pytest safetensors pillow
	ln -sfn $(CURDIR) $(ARM)/site/dcformer
	DCFORMER_TEST_ARM="qemu-aarch64-static -cpu neoverse-n1 -L $(ARM)/aarch64-conda-linux-gnu/sysroot \
		-E PYTHONPATH=$(ARM)/site -E LD_LIBRARY_PATH=$(ARM)/lib $(ARM)/bin/python" $(BIN)/pytest -m arm $(ARGS)

# Builds the Dockerfile on a stand-in base and runs it, as root. .ci/containers names what that needs.
container-test: .venv/installed-dev
	$(BIN)/pytest tests/containers/check_images.py $(ARGS)

# The latest releases that pyproject.toml allows.
constraints: .venv/installed-dev
	PATH=$(BIN):$$PATH .ci/constraints

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

# Every GPU test and benchmark. ARGS names folders of JPEGs.
gpu-check: .venv/installed-dev
	$(BIN)/pytest -m gpu
	$(BIN)/python -m dcformer.bench.gpu_parts $(ARGS)
	$(BIN)/dcformer bench --device gpu --clients 128 --processes 3 --rounds 2 $(ARGS)

# This package and its small libraries, for a GPU machine with no network that has torch, Triton, Numba and timm.
KIT_PYTHON ?= $(shell cat .python-version)
INTO_KIT = $(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target dist/gpu-kit --python-version $(KIT_PYTHON) --only-binary=:all:
gpu-kit: | .venv/cuda$(CUDA)
	rm -rf dist/gpu-kit
	$(INTO_KIT) fastapi fastapi-offline filelock httptools joblib platformdirs prometheus-client psutil python-multipart typer uvloop \
		"uvicorn$$(grep -oP 'uvicorn.standard.\K[^"]+' pyproject.toml)"
	$(INTO_KIT) --no-deps --ignore-requires-python . pycocotools

# The wheels of two CUDA versions overwrite each other's files, so a change of version starts afresh.
.venv/cuda$(CUDA):
	$(PYTHON) -m venv --clear .venv
	touch $@

define install
	$(BIN)/pip install -e '.[$(1)$(GPU_EXTRA)]' -c $(CONSTRAINTS)
	$(if $(DRIVER),$(BIN)/pip install -e '.[$(TENSORRT)]' -c $(CONSTRAINTS) || echo "$(NO_TENSORRT)" >&2)
endef
NO_TENSORRT := Going on without TensorRT: its libraries come from NVIDIA's own index. The other GPU backends need nothing from there.

# What serving needs on this machine, which has torch only where there is a GPU.
.venv/installed-serve: pyproject.toml $(CONSTRAINTS) .venv/cuda$(CUDA)
	$(call install,heic)
	touch $@

.venv/installed: pyproject.toml $(CONSTRAINTS) .venv/cuda$(CUDA)
	$(call install,all)
	touch $@ .venv/installed-serve

.venv/installed-dev: pyproject.toml $(CONSTRAINTS) .venv/cuda$(CUDA)
	$(call install,dev)
	touch $@ .venv/installed .venv/installed-serve
