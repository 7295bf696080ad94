# Tests, linters, the demo and the benchmarks.

TEST_BUILD := $(BUILD)/tests
VENV := $(BUILD)/venv
PYTHON ?= python3

# The stand-ins ignore many of the parameters that they have to take.
EQUIPMENT_FLAGS := $(BASE_FLAGS) -Wno-unused-parameter -Itests/emulator $(CFLAGS)
STAND_IN = $(CC) $(EQUIPMENT_FLAGS) -shared -fPIC -fvisibility=hidden -Wl,-soname,$(@F)
EMULATOR := tests/emulator/driver.c tests/emulator/driver.h tests/emulator/api.h
HIP := $(TEST_BUILD)/amd/libamdhip64.so
CUDA := $(TEST_BUILD)/nvidia/libcuda.so.1

EQUIPMENT := $(HIP) $(TEST_BUILD)/amd/libc10_hip.so $(CUDA) $(TEST_BUILD)/nvidia/libnvidia-ml.so.1 \
	$(foreach vendor,amd nvidia,$(TEST_BUILD)/$(vendor)/actor $(TEST_BUILD)/$(vendor)/actor-unlinked)

$(HIP): tests/emulator/runtime.c $(EMULATOR)
	@mkdir -p $(@D)
	$(STAND_IN) $(filter %.c,$^) -ldl -o $@

$(CUDA): tests/emulator/runtime.c $(EMULATOR)
	@mkdir -p $(@D)
	$(STAND_IN) -DEMULATE_CUDA $(filter %.c,$^) -ldl -o $@

$(TEST_BUILD)/nvidia/libnvidia-ml.so.1: tests/emulator/nvml.c $(EMULATOR)
	@mkdir -p $(@D)
	$(STAND_IN) $(filter %.c,$^) -o $@

$(TEST_BUILD)/amd/libc10_hip.so: tests/emulator/c10.c $(HIP)
	$(STAND_IN) $^ -o $@

$(TEST_BUILD)/amd/actor: tests/programs/actor.c $(HIP)
	$(CC) $(EQUIPMENT_FLAGS) -DACTOR_LINKED $^ -ldl -o $@

$(TEST_BUILD)/nvidia/actor: tests/programs/actor.c $(CUDA)
	$(CC) $(EQUIPMENT_FLAGS) -DACTOR_LINKED -DEMULATE_CUDA $^ -ldl -o $@

$(TEST_BUILD)/amd/actor-unlinked: tests/programs/actor.c $(HIP)
	$(CC) $(EQUIPMENT_FLAGS) $< -ldl -o $@

$(TEST_BUILD)/nvidia/actor-unlinked: tests/programs/actor.c $(CUDA)
	$(CC) $(EQUIPMENT_FLAGS) -DEMULATE_CUDA $< -ldl -o $@

.PHONY: equipment
equipment: all $(EQUIPMENT)
