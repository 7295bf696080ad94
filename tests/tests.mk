# Tests, the demo and the benchmarks.

TEST_BUILD := $(BUILD)/tests
VENV := $(BUILD)/venv

# The stand-ins ignore many of the parameters that they have to take.
EQUIPMENT_FLAGS := $(BASE_FLAGS) -Wno-unused-parameter -iquote tests/emulator $(CFLAGS)
STAND_IN = $(CC) $(EQUIPMENT_FLAGS) -shared -fPIC -fvisibility=hidden -Wl,-soname,$(@F)
EMULATOR := tests/emulator/link.c $(wildcard tests/emulator/*.h)
RUNTIME := $(addprefix tests/emulator/,runtime.c compute.c driver.c) $(EMULATOR)
FULL_ACTOR := tests/programs/actor.c tests/programs/actor_allocators.c
HIP := $(TEST_BUILD)/amd/libamdhip64.so
CUDA := $(TEST_BUILD)/nvidia/libcuda.so.1

EQUIPMENT := $(HIP) $(TEST_BUILD)/amd/libc10_hip.so \
	$(CUDA) $(TEST_BUILD)/nvidia/libnvidia-ml.so.1 \
	$(foreach vendor,amd nvidia,$(TEST_BUILD)/$(vendor)/actor $(TEST_BUILD)/$(vendor)/actor-unlinked) \
	$(TEST_BUILD)/harness

$(HIP): $(RUNTIME)
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(STAND_IN) $(filter %.c,$^) -ldl -o $@

$(CUDA): $(RUNTIME) tests/emulator/cuda_allocators.c
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(STAND_IN) -DEMULATE_CUDA $(filter %.c,$^) -ldl -o $@

$(TEST_BUILD)/nvidia/libnvidia-ml.so.1: tests/emulator/nvml.c $(EMULATOR)
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(STAND_IN) $(filter %.c,$^) -o $@

$(TEST_BUILD)/amd/libc10_hip.so: tests/emulator/c10.c $(HIP)
	$(call say,CC,$@)
	$(Q)$(STAND_IN) $^ -o $@

$(TEST_BUILD)/amd/actor: tests/programs/actor.c $(HIP)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) -DACTOR_LINKED $^ -ldl -o $@

$(TEST_BUILD)/nvidia/actor: $(FULL_ACTOR) $(CUDA)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) -DACTOR_LINKED -DEMULATE_CUDA $^ -ldl -o $@

$(TEST_BUILD)/amd/actor-unlinked: tests/programs/actor.c $(HIP)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) $< -ldl -o $@

$(TEST_BUILD)/nvidia/actor-unlinked: $(FULL_ACTOR) $(CUDA)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) -DEMULATE_CUDA $(FULL_ACTOR) -ldl -o $@

HARNESS_OBJECT := $(BUILD)/objects/tests/emulator/harness.c.o

$(TEST_BUILD)/harness: $(HARNESS_OBJECT) $(filter-out %/cli/main.c.o,$(PROGRAM_OBJECTS))
	$(Q)mkdir -p $(@D)
	$(call say,LINK,$@)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(PROGRAM_LIBS) -o $@

-include $(HARNESS_OBJECT:.o=.d)

.PHONY: equipment
equipment: all $(EQUIPMENT)

UNIT_OBJECTS := $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tests/unit/*.c))

$(TEST_BUILD)/unit: $(UNIT_OBJECTS) $(filter-out $(BUILD)/objects/src/cli/%,$(PROGRAM_OBJECTS))
	$(Q)mkdir -p $(@D)
	$(call say,LINK,$@)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(PROGRAM_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

-include $(UNIT_OBJECTS:.o=.d)

# The distribution's Python is built with profile feedback, and starts pytest sooner than most others.
TEST_PYTHON ?= $(if $(filter python3,$(PYTHON)),$(or $(wildcard /usr/bin/python3),python3),$(PYTHON))
UV := $(BUILD)/uv/bin/uv
# The tests and the suites that they start share one cache of bytecode.
VENV_PYTHON = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abspath $(BUILD))/pycache \
	$(VENV)/bin/python
PYTEST = $(VENV_PYTHON) -m pytest -q --maxschedchunk=1

$(UV):
	$(call say,PIP,$@)
	$(Q)$(PYTHON) -m pip install --quiet --root-user-action=ignore --target $(BUILD)/uv uv==0.13.15

# Collecting the tests fills the cache, which each worker would otherwise do at the same time.
$(VENV)/ready: tests/requirements.txt $(UV)
	$(call say,VENV,$(VENV))
	$(Q)$(UV) venv --quiet --clear --python $(TEST_PYTHON) $(VENV)
	$(Q)$(UV) pip install --quiet --python $(VENV)/bin/python --requirement $<
	$(Q)-$(PYTEST) --collect-only >/dev/null
	$(Q)touch $@

.PHONY: test test-unit test-e2e test-slow test-versions test-packages test-slurm test-gpu demo bench

test: test-e2e test-unit

test-unit: $(TEST_BUILD)/unit
	$(call say,TEST,$<)
	$(Q)$<

# The tests' suites run in an environment with little else in it, where pytest starts sooner.
SUITE_pytest7 := pytest==7.2.1 pluggy==1.0.0 pytest-xdist==3.1.0 pytest-timeout==2.1.0 \
	pytest-rerunfailures==11.1.2
SUITE_pytest8 := pytest==8.3.5 pytest-xdist==3.6.1 pytest-timeout==2.3.1 pytest-rerunfailures==14.0
SUITE_pytest9 := --constraint tests/requirements.txt pytest pytest-xdist pytest-timeout \
	pytest-rerunfailures

$(BUILD)/pytest%/ready: tests/tests.mk tests/requirements.txt $(UV)
	$(call say,VENV,$(@D))
	$(Q)$(UV) venv --quiet --clear --python $(TEST_PYTHON) $(@D)
	$(Q)$(UV) pip install --quiet --python $(@D)/bin/python $(SUITE_pytest$*)
	$(Q)touch $@

test-e2e: $(BUILD)/pytest9/ready $(VENV)/ready equipment
	$(call say,TEST,tests/e2e)
	$(Q)BUILD=$(BUILD) SUITE_PYTHON=$(abspath $(<D))/bin/python $(PYTEST) -n auto -m "not slow and not rocm"

test-slow: $(VENV)/ready equipment
	$(call say,TEST,the slow tests of tests/e2e)
	$(Q)BUILD=$(BUILD) $(PYTEST) -n 2 -m "slow and not rocm"

# The plugin's tests again, with the suites run by older versions of pytest and xdist.
PLUGIN_TESTS := $(patsubst %,tests/e2e/test_%.py,workers pytest shards reruns loading xdist_options)

.PHONY: test-pytest7 test-pytest8
test-versions: test-pytest7 test-pytest8

test-pytest7 test-pytest8: test-%: $(BUILD)/%/ready equipment $(VENV)/ready
	$(call say,TEST,the plugin under $(SUITE_$*))
	$(Q)BUILD=$(BUILD) SUITE_PYTHON=$(abspath $(<D))/bin/python $(PYTEST) -n 3 $(PLUGIN_TESTS)

# Compile workers, with the real Triton and no GPU. 3.4 lacks the hooks, and is only to say so.
TRITON_VERSIONS := 3.4.0 3.6.0 3.9.0

$(BUILD)/triton-%/ready: tests/tests.mk tests/requirements.txt $(UV)
	$(call say,VENV,$(@D))
	$(Q)$(UV) venv --quiet --clear --python $(TEST_PYTHON) $(@D)
	$(Q)$(UV) pip install --quiet --python $(@D)/bin/python $(SUITE_pytest9) triton==$*
	$(Q)touch $@

.PHONY: test-triton $(TRITON_VERSIONS:%=test-triton-%)
test-triton: $(TRITON_VERSIONS:%=test-triton-%)

test-triton-3.4.0: TRITON_TESTS := -k without_the_hooks
$(TRITON_VERSIONS:%=test-triton-%): test-%: $(BUILD)/%/ready equipment $(VENV)/ready
	$(call say,TEST,the compile workers under $*)
	$(Q)BUILD=$(BUILD) SUITE_PYTHON=$(abspath $(<D))/bin/python $(PYTEST) -n 2 tests/e2e/triton \
		$(TRITON_TESTS)

# Builds the wheel and the deb, and uses each outside the checkout. The deb's tests need root.
test-packages: equipment $(VENV)/ready
	$(call say,TEST,tests/e2e/packages)
	$(Q)BUILD=$(BUILD) $(PYTEST) -n 2 --dist loadfile tests/e2e/packages

# Starts a Slurm of its own, which needs root and Debian's slurmctld, slurmd and munge.
test-slurm: equipment $(VENV)/ready
	$(call say,TEST,tests/e2e/slurm)
	$(Q)BUILD=$(BUILD) $(PYTEST) -n 2 tests/e2e/slurm

# Needs an NVIDIA GPU, nvcc, and a Python with pytest, PyTorch, CuPy and JAX. To test a build from
# another machine as it is: make -o all test-gpu BUILD=build/portable
test-gpu: all
	$(call say,TEST,tests/gpu)
	$(Q)BUILD=$(BUILD) $(PYTHON) -m pytest tests/gpu

demo: equipment $(VENV)/ready
	$(Q)BUILD=$(BUILD) $(VENV_PYTHON) scripts/demo.py --python $(PYTHON)

$(TEST_BUILD)/overhead: tests/programs/overhead.c $(CLIENT_SOURCES:%=$(BUILD)/objects/%.o)
	$(Q)mkdir -p $(@D)
	$(call say,LINK,$@)
	$(Q)$(CC) $(SOURCE_FLAGS) $(CFLAGS) $^ -ldl -o $@

$(TEST_BUILD)/instant/libamdhip64.so: tests/emulator/instant.c
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(STAND_IN) $< -o $@

bench: equipment $(TEST_BUILD)/overhead $(TEST_BUILD)/instant/libamdhip64.so $(VENV)/ready \
	$(BUILD)/triton-3.6.0/ready
	$(Q)BUILD=$(BUILD) $(VENV_PYTHON) scripts/bench.py

include tests/rocm.mk tests/runners.mk tests/lint.mk
