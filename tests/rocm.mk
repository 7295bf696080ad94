# The tests on AMD's own libraries, over the emulated kernel driver in tests/emulator/kfd/.

# The folder that has libamdhip64.so. By default, HIP 6.3 from conda-forge.
ROCM_LIBRARIES ?= $(abspath $(BUILD))/rocm/lib
REAL_HIP := $(ROCM_LIBRARIES)/libamdhip64.so
ROCM_BUILD := $(TEST_BUILD)/rocm
ROCM_EQUIPMENT := $(addprefix $(ROCM_BUILD)/,libkfd.so actor actor-unlinked)

$(abspath $(BUILD))/rocm/lib/libamdhip64.so:
	$(call say,CONDA,$(BUILD)/rocm)
	$(Q)micromamba create --quiet --yes --prefix $(abspath $(BUILD))/rocm --channel conda-forge \
		hip-runtime-amd=6.3.3

$(ROCM_BUILD)/libkfd.so: $(wildcard tests/emulator/kfd/*.[ch]) $(EMULATOR)
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(STAND_IN) -Itests/emulator/kfd $(filter %.c,$^) -o $@

$(ROCM_BUILD)/actor: $(FULL_ACTOR) $(REAL_HIP)
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) -DREAL_HIP -DACTOR_LINKED $^ -Wl,--allow-shlib-undefined -ldl -o $@

$(ROCM_BUILD)/actor-unlinked: $(FULL_ACTOR)
	$(Q)mkdir -p $(@D)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) -DREAL_HIP $^ -ldl -o $@

.PHONY: rocm-equipment test-rocm test-iree test-rocm7

rocm-equipment: equipment $(ROCM_EQUIPMENT)

ROCM_TESTS := rocm and not rocm7 and not rocm_full

test-rocm: rocm-equipment $(VENV)/ready
	$(call say,TEST,the tests on $(REAL_HIP))
	$(Q)BUILD=$(BUILD) ROCM_LIBRARIES=$(ROCM_LIBRARIES) $(PYTEST) -n 4 -m "$(ROCM_TESTS)"

# The whole of docs/examples/test_iree.py on 16 workers, bare and gated.
test-iree: rocm-equipment $(VENV)/ready
	$(Q)BUILD=$(BUILD) ROCM_LIBRARIES=$(ROCM_LIBRARIES) $(PYTEST) -s -m rocm_full

# For a machine that has HIP 7, ROCm SMI 7 and AMD SMI in one folder.
ROCM7_LIBRARIES ?= /opt/rocm/lib

test-rocm7:
	$(Q)ls $(addprefix $(ROCM7_LIBRARIES)/,libamdhip64.so.7 librocm_smi64.so libamd_smi.so) >/dev/null
	$(Q)$(MAKE) --no-print-directory BUILD=$(BUILD)/with-rocm7 ROCM_LIBRARIES=$(ROCM7_LIBRARIES) \
		ROCM_TESTS="rocm and not rocm_full" test-rocm
