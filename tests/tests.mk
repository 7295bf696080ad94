# Tests, linters, the demo and the benchmarks.

TEST_BUILD := $(BUILD)/tests
VENV := $(BUILD)/venv

# The stand-ins ignore many of the parameters that they have to take.
EQUIPMENT_FLAGS := $(BASE_FLAGS) -Wno-unused-parameter -Itests/emulator $(CFLAGS)
STAND_IN = $(CC) $(EQUIPMENT_FLAGS) -shared -fPIC -fvisibility=hidden -Wl,-soname,$(@F)
EMULATOR := tests/emulator/link.c $(wildcard tests/emulator/*.h)
RUNTIME := $(addprefix tests/emulator/,runtime.c compute.c driver.c) $(EMULATOR)
HIP := $(TEST_BUILD)/amd/libamdhip64.so
CUDA := $(TEST_BUILD)/nvidia/libcuda.so.1

EQUIPMENT := $(TEST_BUILD)/hipcc/libamdhip64.so.5 $(HIP) $(TEST_BUILD)/amd/libc10_hip.so $(CUDA) $(TEST_BUILD)/nvidia/libnvidia-ml.so.1 \
	$(foreach vendor,amd nvidia,$(TEST_BUILD)/$(vendor)/actor $(TEST_BUILD)/$(vendor)/actor-unlinked) \
	$(TEST_BUILD)/harness

$(HIP): $(RUNTIME)
	@mkdir -p $(@D)
	$(STAND_IN) $(filter %.c,$^) -ldl -o $@

$(CUDA): $(RUNTIME)
	@mkdir -p $(@D)
	$(STAND_IN) -DEMULATE_CUDA $(filter %.c,$^) -ldl -o $@

$(TEST_BUILD)/nvidia/libnvidia-ml.so.1: tests/emulator/nvml.c $(EMULATOR)
	@mkdir -p $(@D)
	$(STAND_IN) $(filter %.c,$^) -o $@

$(TEST_BUILD)/amd/libc10_hip.so: tests/emulator/c10.c $(HIP)
	$(STAND_IN) $^ -o $@

$(TEST_BUILD)/hipcc/libamdhip64.so.5: tests/emulator/launch.c $(HIP)
	@mkdir -p $(@D)
	echo 'hip_4.2 { global: *; };' >$@.map
	$(STAND_IN) -fvisibility=default -Wl,--version-script,$@.map,--no-as-needed $^ -o $@

$(TEST_BUILD)/amd/actor: tests/programs/actor.c $(HIP)
	$(CC) $(EQUIPMENT_FLAGS) -DACTOR_LINKED $^ -ldl -o $@

$(TEST_BUILD)/nvidia/actor: tests/programs/actor.c $(CUDA)
	$(CC) $(EQUIPMENT_FLAGS) -DACTOR_LINKED -DEMULATE_CUDA $^ -ldl -o $@

$(TEST_BUILD)/amd/actor-unlinked: tests/programs/actor.c $(HIP)
	$(CC) $(EQUIPMENT_FLAGS) $< -ldl -o $@

$(TEST_BUILD)/nvidia/actor-unlinked: tests/programs/actor.c $(CUDA)
	$(CC) $(EQUIPMENT_FLAGS) -DEMULATE_CUDA $< -ldl -o $@

HARNESS_OBJECT := $(BUILD)/objects/tests/emulator/harness.c.o

$(TEST_BUILD)/harness: $(HARNESS_OBJECT) $(filter-out %/cli/main.c.o,$(PROGRAM_OBJECTS))
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(PROGRAM_LIBS) -o $@

-include $(HARNESS_OBJECT:.o=.d)

.PHONY: equipment
equipment: all $(EQUIPMENT)

UNIT_OBJECTS := $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tests/unit/*.c))

$(TEST_BUILD)/unit: $(UNIT_OBJECTS) $(filter-out $(BUILD)/objects/src/cli/%,$(PROGRAM_OBJECTS))
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(PROGRAM_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

-include $(UNIT_OBJECTS:.o=.d)

$(VENV)/ready: tests/requirements.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

# The tests mostly wait for one another, so more of them than cores is no harm.
PYTEST := BUILD=$(BUILD) $(VENV)/bin/python -m pytest -q -n 4
SANITIZED := $(BUILD)/sanitized
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: test test-unit test-native test-sanitized test-versions test-packages test-slurm test-gpu \
	lint format demo bench

test: equipment $(TEST_BUILD)/unit $(VENV)/ready
	$(MAKE) --no-print-directory -j1 test-unit test-sanitized
	$(PYTEST) -m 'not native'

test-unit: $(TEST_BUILD)/unit
	$<

# What `test` runs only under the sanitizers, here on the build that is shipped.
test-native: equipment $(VENV)/ready
	$(PYTEST) -m native

# The unit tests, and the end-to-end tests that need no Python under the gate, with ASan and UBSan.
test-sanitized: $(VENV)/ready
	$(MAKE) -j2 --no-print-directory BUILD=$(SANITIZED) SANITIZE="$(SANITIZERS)" CFLAGS="-O1 -g" \
		equipment test-unit
	BUILD=$(SANITIZED) $(VENV)/bin/python -m pytest -q -n 4 -m native

# The plugin's tests again, with the suites run by older versions of pytest and xdist.
test-versions: equipment $(VENV)/ready
	PYTHON=$(PYTHON) BUILD=$(BUILD) scripts/test-versions

# Builds the wheel and the deb, and uses each outside the checkout. The deb's tests need root.
test-packages: equipment $(VENV)/ready
	BUILD=$(BUILD) $(VENV)/bin/python -m pytest -q -n 2 --dist loadfile tests/e2e/packages

# Starts a Slurm of its own, which needs root and Debian's slurmctld, slurmd and munge.
test-slurm: equipment $(VENV)/ready
	BUILD=$(BUILD) $(VENV)/bin/python -m pytest -q -n 2 tests/e2e/slurm

# Needs an NVIDIA GPU, nvcc, and a Python with pytest, PyTorch, CuPy and JAX.
test-gpu: all
	BUILD=$(BUILD) $(PYTHON) -m pytest tests/gpu

demo: equipment $(VENV)/ready
	BUILD=$(BUILD) $(VENV)/bin/python scripts/demo.py --python $(PYTHON)

$(TEST_BUILD)/overhead: tests/programs/overhead.c $(CLIENT_SOURCES:%=$(BUILD)/objects/%.o)
	@mkdir -p $(@D)
	$(CC) $(SOURCE_FLAGS) $(CFLAGS) $^ -ldl -o $@

$(TEST_BUILD)/instant/libamdhip64.so: tests/emulator/instant.c
	@mkdir -p $(@D)
	$(STAND_IN) $< -o $@

bench: equipment $(TEST_BUILD)/overhead $(TEST_BUILD)/instant/libamdhip64.so $(VENV)/ready
	BUILD=$(BUILD) $(VENV)/bin/python scripts/bench.py

C_FILES = $(wildcard include/*.h src/*/*.[ch] src/*/*/*.[ch] tests/*/*.[ch])
SHELL_FILES = .ci/run scripts/setup scripts/test-versions scripts/build-deb \
	scripts/completion.bash debian/prerm debian/postrm tests/e2e/packages/boot

lint: $(VENV)/ready
	clang-format --dry-run --Werror $(C_FILES)
	$(MAKE) --no-print-directory BUILD=$(BUILD)/lint WERROR=-Werror equipment \
		$(addprefix $(BUILD)/lint/tests/,unit overhead instant/libamdhip64.so)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I {} \
		clang-tidy --quiet {} -- $(SOURCE_FLAGS) $(PACKAGE_FLAGS) -iquote tests/emulator -Wno-unused-parameter
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy src/pytest_gpugate scripts
	shellcheck $(SHELL_FILES)
	mandoc -T lint -W warning man/*

format: $(VENV)/ready
	clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format
