# Each target sets up what it needs in .venv. None needs root.

PYTHON ?= python3
VENV ?= .venv
# "dev,train,gpu,onnx" also tests training, the other engines and the GPU kernel. PyTorch can be a download of several GB.
TEST_EXTRAS ?= dev
BIN := $(VENV)/bin
PYTEST := $(if $(YEARS),$(BIN)/python -m tests.support.future $(YEARS)) $(BIN)/pytest --numprocesses 2 --dist loadfile
BUILD_INPUTS := pyproject.toml setup.py constraints.txt $(shell find maskwire compiler_worker -name '*.[ch]')

.PHONY: help demo demo-no-model test test-all lint wheels constraints clean

help:
	@echo "make demo           publish, patch, generate and roll back with a real model (MODEL=file.gguf for your own)"
	@echo "make demo-no-model  the same without a model, and without building llama.cpp"
	@echo "                    (with STAY=1, either one stays up with the admin UI and a simulated fleet)"
	@echo "make test           run the quick tests (ARGS='-k name' goes to pytest; YEARS=10 moves their clock ahead)"
	@echo "make test-all       run them, and then the slow ones: browsers, clusters, sanitisers, cross-builds, whole stacks"
	@echo "make lint           ruff, mypy and import-linter"
	@echo "make wheels         build wheels for Linux on x86-64 and aarch64, with their dependencies (DEVICE_PYTHON=3.11)"
	@echo "make constraints    pin the newest versions of all dependencies"
	@echo "make clean          remove the environment and what was built"

demo: $(VENV)/installed-all
	$(BIN)/maskwire demo $(if $(MODEL),--model "$(MODEL)") $(if $(STAY),--stay)

demo-no-model: $(VENV)/installed-server
	$(BIN)/maskwire demo --no-model $(if $(STAY),--stay)

test: $(VENV)/installed-$(TEST_EXTRAS)
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: test
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/installed-$(TEST_EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheels: $(VENV)/llama.cmake
	$(BIN)/pip install --quiet --constraint constraints.txt 'auditwheel>=6.8' build patchelf
	PATH="$(abspath $(BIN)):$$PATH" scripts/wheels.sh dist $(DEVICE_PYTHON)

constraints: $(VENV)/llama.cmake
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[bench,train,gpu]'
	{ echo '# The versions that make and CI install. "make clean constraints" renews them.'; \
	  $(BIN)/pip list --format freeze --exclude maskwire --exclude pip --exclude setuptools | sed 's/+.*//'; } > constraints.txt

clean:
	rm -rf "$(VENV)" build dist *.egg-info
	find maskwire compiler_worker -name '*.so' -delete

# Leaving out the parts of llama.cpp that the bindings do not need cuts its build to a third.
# IMAGES=1 adds its multimodal library, which reads images.
export CMAKE_ARGS += -DLLAVA_BUILD=$(if $(IMAGES),ON,OFF) '-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(abspath $(VENV))/llama.cmake'

$(VENV)/llama.cmake:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Maskwire needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	echo 'set(LLAMA_BUILD_COMMON OFF)' > $@

# pip's cache does not know with which flags a wheel was built.
$(VENV)/images: $(VENV)/llama.cmake
	$(BIN)/pip install --constraint constraints.txt llama-cpp-python
	$(BIN)/python -c 'import llama_cpp.mtmd_cpp' 2>/dev/null || { $(BIN)/pip cache remove --quiet llama_cpp_python; \
	  $(BIN)/pip install --constraint constraints.txt --force-reinstall --no-deps llama-cpp-python; }
	touch $@

# An editable install compiles the C extensions afresh, so this also rebuilds them when a source changes.
$(VENV)/installed-%: $(VENV)/llama.cmake $(BUILD_INPUTS) $(if $(IMAGES),$(VENV)/images)
	@[ $* = server ] || $(BIN)/pip show --quiet llama-cpp-python 2>/dev/null || \
	  echo "The first install builds llama.cpp, which takes about 5 minutes on two cores."
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]'
	touch $@
