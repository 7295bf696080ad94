# The sanitizers, the fuzzers, the cost of a crowd and the long chaos run.

SANITIZED := $(BUILD)/sanitized
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# A sanitizer's report needs only line numbers, and the rest of -g is slow to compile. Sanitizers
# cause false warnings, so WERROR is not passed on.
SANITIZED_OPTIONS = --no-print-directory WERROR= CFLAGS="-O1 -g1"

.PHONY: test-sanitized

# The unit tests, and the end-to-end tests that need no Python under the gate, with ASan and UBSan.
test-sanitized: all $(VENV)/ready
	$(Q)$(MAKE) $(SANITIZED_OPTIONS) BUILD=$(SANITIZED) SANITIZE="$(SANITIZERS)" equipment test-unit
	$(call say,TEST,tests/e2e under ASan and UBSan)
	$(Q)BUILD=$(SANITIZED) POLLING_BUILD=$(BUILD) $(PYTEST) -n 6 -m "native and not rocm"

FUZZ_TARGETS ?= units config jobs protocol
FUZZ_SECONDS ?= 600
FUZZ_CFLAGS ?= -O1 -g1
FUZZED := $(BUILD)/fuzzed
FUZZERS := $(FUZZ_TARGETS:%=$(FUZZED)/fuzzers/%)
FUZZ_OPTIONS := -timeout=20 -close_fd_mask=2 -max_len=8192 -dict=tests/fuzz/json.dict \
	-artifact_prefix=$(FUZZED)/

.PHONY: fuzzers fuzz test-fuzz test-threads chaos

# From an archive, a target takes only what it needs, and can stand in for a whole file.
$(BUILD)/program.a: $(filter-out $(BUILD)/objects/src/cli/%,$(PROGRAM_OBJECTS))
	$(call say,AR,$@)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/fuzzers/%: $(BUILD)/objects/tests/fuzz/%.c.o $(BUILD)/program.a
	$(Q)mkdir -p $(@D)
	$(call say,LINK,$@)
	$(Q)$(CC) $(BASE_FLAGS) -fsanitize=fuzzer $(filter %.o,$^) $(BUILD)/program.a \
		$(FUZZ_WRAPS) $(PROGRAM_LIBS) -o $@

$(BUILD)/fuzzers/protocol: $(patsubst %,$(BUILD)/objects/tests/fuzz/%.c.o,machine mutator)
$(BUILD)/fuzzers/protocol: FUZZ_WRAPS := -Wl,--wrap=peer_reply,--wrap=clock_gettime

FUZZ_OBJECTS := $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tests/fuzz/*.c))
.SECONDARY: $(FUZZ_OBJECTS)
-include $(FUZZ_OBJECTS:.o=.d)

fuzzers:
	$(Q)$(MAKE) $(SANITIZED_OPTIONS) BUILD=$(FUZZED) CC=clang CFLAGS="$(FUZZ_CFLAGS)" \
		SANITIZE="$(SANITIZERS) -fsanitize=fuzzer-no-link" $(FUZZERS)

# Each target in turn, for FUZZ_SECONDS. The corpus grows from run to run.
fuzz: fuzzers
	$(Q)$(PYTHON) tests/fuzz/seeds.py $(FUZZED)/corpus
	$(Q)for target in $(FUZZ_TARGETS); do \
		$(FUZZED)/fuzzers/$$target $(FUZZ_OPTIONS) -max_total_time=$(FUZZ_SECONDS) \
			-print_final_stats=1 $(FUZZED)/corpus/$$target || exit; done

# Only the seeds, so the result is the same every time.
test-fuzz: fuzzers
	$(call say,TEST,the seeds of the fuzzers)
	$(Q)$(PYTHON) tests/fuzz/seeds.py $(FUZZED)/seeds
	$(Q)for target in $(FUZZ_TARGETS); do \
		$(FUZZED)/fuzzers/$$target $(FUZZ_OPTIONS) -runs=0 $(FUZZED)/seeds/$$target || exit; done

$(TEST_BUILD)/amd/threads: tests/programs/threads.c $(HIP)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) $^ -o $@

$(TEST_BUILD)/nvidia/threads: tests/programs/threads.c $(CUDA)
	$(call say,CC,$@)
	$(Q)$(CC) $(EQUIPMENT_FLAGS) -DEMULATE_CUDA $^ -o $@

equipment: $(TEST_BUILD)/amd/threads $(TEST_BUILD)/nvidia/threads

THREADED := $(BUILD)/threaded
THREADED_OPTIONS := log_path=$(abspath $(THREADED))/reports/race atexit_sleep_ms=0 \
	suppressions=$(abspath tests/programs/threads.supp)
THREADED_TESTS := $(addprefix tests/e2e/test_,threads.py gate.py run.py daemon.py races.py) \
	tests/e2e/test_report.py::test_a_long_wait_is_told_on_stderr

# Reports go to files, since a process's status can be lost on a test, and a daemon's always is.
# No process can have two sanitizers, so the test of a program with ASan is left out.
test-threads: all $(VENV)/ready
	$(Q)$(MAKE) $(SANITIZED_OPTIONS) BUILD=$(THREADED) CFLAGS="-O0 -g1" SANITIZE=-fsanitize=thread \
		equipment
	$(call say,TEST,the threaded code under TSan)
	$(Q)rm -rf $(THREADED)/reports && mkdir $(THREADED)/reports
	$(Q)TSAN_OPTIONS="$(THREADED_OPTIONS)" BUILD=$(THREADED) POLLING_BUILD=$(BUILD) \
		$(PYTEST) -n 4 -m "native and not rocm" -k "not address_sanitizer" \
		$(THREADED_TESTS); \
		status=$$?; ! grep -rh '' $(THREADED)/reports && exit $$status

COUNTED_OBJECTS := $(patsubst %,$(BUILD)/objects/counted/%.o,$(filter src/core/%,$(PROGRAM_SOURCES)))
SCALING_OBJECTS := $(COUNTED_OBJECTS) $(filter $(BUILD)/objects/src/util/%,$(PROGRAM_OBJECTS)) \
	$(addprefix $(BUILD)/objects/tests/,scaling/test_turn.c.o unit/machine.c.o)

$(BUILD)/objects/counted/%.c.o: %.c Makefile
	@mkdir -p $(@D)
	$(call say,CC,$(<:src/%=%) (counted))
	$(Q)$(CC) $(SOURCE_FLAGS) -fsanitize-coverage=trace-pc -MMD -MP -c $< -o $@

$(TEST_BUILD)/scaling: $(SCALING_OBJECTS)
	$(Q)mkdir -p $(@D)
	$(call say,LINK,$@)
	$(Q)$(CC) $(BASE_FLAGS) $^ $(PROGRAM_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

-include $(SCALING_OBJECTS:.o=.d)

.PHONY: test-scaling
test-scaling: $(TEST_BUILD)/scaling
	$(call say,TEST,$<)
	$(Q)$<

# The shell's PID makes a new seed each time. The test prints it.
chaos: equipment $(VENV)/ready
	$(Q)CHAOS_SECONDS=$${CHAOS_SECONDS:-600} CHAOS_SEED=$${CHAOS_SEED:-$$$$} BUILD=$(BUILD) \
		$(PYTEST) -s tests/e2e/test_chaos.py

# Generated suites, in which each test must have the outcome that it has alone.
# tests/outcomes/settings.py lists the other variables, such as OUTCOME_SEEDS.
OUTCOME_JOBS ?= 4
# In order: a dead child, the free-memory query, an endless retry, a status check above a floor, a
# cached probe, and a fallback on a small card. A change to the kinds or the draws needs new seeds.
OUTCOME_FIXED_SEEDS := 2,3,6,40,61,115

.PHONY: test-outcomes test-outcomes-fixed

test-outcomes-fixed: override OUTCOME_SEEDS := $(OUTCOME_FIXED_SEEDS)
test-outcomes test-outcomes-fixed: $(BUILD)/pytest9/ready $(VENV)/ready equipment
	$(call say,TEST,tests/outcomes)
	$(Q)BUILD=$(BUILD) SUITE_PYTHON=$(abspath $(<D))/bin/python OUTCOME_SEEDS=$(OUTCOME_SEEDS) \
		$(PYTEST) -n $(OUTCOME_JOBS) tests/outcomes
