# The fuzzers, ThreadSanitizer and the long chaos run.

FUZZ_TARGETS ?= units config jobs protocol
FUZZ_SECONDS ?= 600
FUZZED := $(BUILD)/fuzzed
FUZZERS := $(FUZZ_TARGETS:%=$(FUZZED)/fuzzers/%)
FUZZ_OPTIONS := -timeout=20 -close_fd_mask=2 -max_len=8192 -dict=tests/fuzz/json.dict \
	-artifact_prefix=$(FUZZED)/

.PHONY: fuzzers fuzz test-fuzz test-threads chaos

# From an archive, a target takes only what it needs, and can stand in for a whole file.
$(BUILD)/program.a: $(filter-out $(BUILD)/objects/src/cli/%,$(PROGRAM_OBJECTS))
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/fuzzers/%: $(BUILD)/objects/tests/fuzz/%.c.o $(BUILD)/program.a
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) -fsanitize=fuzzer $(filter %.o,$^) $(BUILD)/program.a \
		$(FUZZ_WRAPS) $(PROGRAM_LIBS) -o $@

$(BUILD)/fuzzers/protocol: $(patsubst %,$(BUILD)/objects/tests/fuzz/%.c.o,machine mutator)
$(BUILD)/fuzzers/protocol: FUZZ_WRAPS := -Wl,--wrap=peer_reply,--wrap=clock_gettime

FUZZ_OBJECTS := $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tests/fuzz/*.c))
.SECONDARY: $(FUZZ_OBJECTS)
-include $(FUZZ_OBJECTS:.o=.d)

fuzzers:
	$(MAKE) --no-print-directory BUILD=$(FUZZED) CC=clang CFLAGS="-O1 -g" \
		SANITIZE="$(SANITIZERS) -fsanitize=fuzzer-no-link" $(FUZZERS)

# Each target in turn, for FUZZ_SECONDS. The corpus grows from run to run.
fuzz: fuzzers
	$(PYTHON) tests/fuzz/seeds.py $(FUZZED)/corpus
	for target in $(FUZZ_TARGETS); do \
		$(FUZZED)/fuzzers/$$target $(FUZZ_OPTIONS) -max_total_time=$(FUZZ_SECONDS) \
			-print_final_stats=1 $(FUZZED)/corpus/$$target || exit; done

# Only the seeds, so the result is the same every time.
test-fuzz: fuzzers
	$(PYTHON) tests/fuzz/seeds.py $(FUZZED)/seeds
	for target in $(FUZZ_TARGETS); do \
		$(FUZZED)/fuzzers/$$target $(FUZZ_OPTIONS) -runs=0 $(FUZZED)/seeds/$$target || exit; done

$(TEST_BUILD)/amd/threads: tests/programs/threads.c $(HIP)
	$(CC) $(EQUIPMENT_FLAGS) $^ -o $@

$(TEST_BUILD)/nvidia/threads: tests/programs/threads.c $(CUDA)
	$(CC) $(EQUIPMENT_FLAGS) -DEMULATE_CUDA $^ -o $@

equipment: $(TEST_BUILD)/amd/threads $(TEST_BUILD)/nvidia/threads

THREADED := $(BUILD)/threaded
THREADED_OPTIONS := log_path=$(abspath $(THREADED))/reports/race atexit_sleep_ms=0 \
	suppressions=$(abspath tests/programs/threads.supp)
THREADED_TESTS := $(addprefix tests/e2e/test_,threads.py gate.py run.py daemon.py races.py) \
	tests/e2e/test_report.py::test_a_long_wait_is_told_on_stderr

# Reports go to files, since a process's status can be lost on a test, and a daemon's always is.
# No process can have two sanitizers, so the test of a program with ASan is left out.
test-threads: $(VENV)/ready
	$(MAKE) --no-print-directory BUILD=$(THREADED) SANITIZE=-fsanitize=thread CFLAGS="-O1 -g" \
		equipment
	rm -rf $(THREADED)/reports && mkdir $(THREADED)/reports
	TSAN_OPTIONS="$(THREADED_OPTIONS)" BUILD=$(THREADED) \
		$(VENV)/bin/python -m pytest -q -n 4 -m native -k "not address_sanitizer" \
		$(THREADED_TESTS); \
		status=$$?; ! grep -rh '' $(THREADED)/reports && exit $$status

# The shell's PID makes a new seed each time. The test prints it.
chaos: equipment $(VENV)/ready
	CHAOS_SECONDS=$${CHAOS_SECONDS:-600} CHAOS_SEED=$${CHAOS_SEED:-$$$$} BUILD=$(BUILD) \
		$(VENV)/bin/python -m pytest -q -s tests/e2e/test_chaos.py
