SHELL := bash
.SHELLFLAGS := -o pipefail -c

# A version or an executable. uv finds that interpreter on this machine, or downloads it.
PYTHON ?= $(shell cat .python-version)
BIN := .venv/bin
LOCAL_UV := .uv/bin/uv
UV ?= $(if $(shell uv --version 2>/dev/null),uv,$(LOCAL_UV))

# Trust the machine's certificate store, and allow for a slow mirror.
export UV_SYSTEM_CERTS ?= true
export UV_HTTP_TIMEOUT ?= 300

# `make demo IMAGE=photo.jpg SAY="the red mug"` tries your own. `value` keeps the words verbatim.
demo: export DEMO_IMAGE := $(value IMAGE)
demo: export DEMO_SAY := $(value SAY)
unexport IMAGE SAY

# The environment has a ROS of its own, which a sourced one would shadow.
ifdef ROS_DISTRO
unexport AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH
endif

.PHONY: install install-dev demo test test-install lint

install: .venv/.installed-demo
install-dev: .venv/.installed-dev

# python3 starts outside the checkout, where pyenv does not apply .python-version to it.
$(LOCAL_UV):
	@echo "Installing uv in .uv"
	@(cd / && python3 -m venv "$$OLDPWD/.uv") && .uv/bin/python -m pip install --quiet uv || \
	  { echo "Install uv (https://docs.astral.sh/uv/) or python3-venv, and run make again."; exit 1; } >&2

.venv/pyvenv.cfg: | $(filter $(LOCAL_UV),$(UV))
	@echo "Creating .venv with Python $(PYTHON)"
	@$(UV) venv --quiet --seed --python "$(PYTHON)" .venv || \
	  { echo "Install Python $(PYTHON), or name an interpreter: make PYTHON=python3.12"; exit 1; } >&2

# Installs the extra that % names. It is editable, so only a change to these files needs a new
# build. sed drops uv's list of every installed package.
.venv/.installed-%: .venv/pyvenv.cfg pyproject.toml setup.py CMakeLists.txt package.xml \
                    $(wildcard requirements/* msg/* srv/* launch/*.py config/*.*) \
                    | $(filter $(LOCAL_UV),$(UV))
	@$(UV) pip install --python .venv --editable ".[$*]" 2>&1 | sed -u '/^ [-+~] /d'
	@touch $@

demo: install
	@$(BIN)/python -c "import rclpy" 2>/dev/null || \
	  { echo "The demo needs Linux x86_64 and Python 3.10 to 3.14: delete .venv and run make demo there."; exit 1; } >&2
	@$(BIN)/python -m ros_refexp.ros.demo $${DEMO_IMAGE:+--image="$$DEMO_IMAGE"} $${DEMO_SAY:+--say="$$DEMO_SAY"}

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test: install-dev
	$(BIN)/pytest -m "not install"

# Tries each documented way to install, in a new environment outside the checkout.
test-install: install-dev
	$(BIN)/pytest -m install
