# The tests against the real lit, meson, GoogleTest and pytest's plugins for benchmarks and forks.

RUNNERS_new := $(SUITE_pytest9) lit==23.1.8 meson==1.13.1 ninja==1.13.2 psutil==7.2.2 \
	pytest-benchmark==5.3.1 pytest-parallel==0.1.1 py==1.11.0
RUNNERS_old := lit==14.0.6 meson==1.0.1 ninja==1.13.2 psutil==7.2.2
GTEST_CASES := $(TEST_BUILD)/amd/gtest-cases

$(GTEST_CASES): tests/programs/gtest_cases.cc $(HIP)
	$(call say,CXX,$@)
	$(Q)$(CXX) -Wall -Wextra $(WERROR) $(SANITIZE) $< -L$(@D) -lamdhip64 -lgtest -pthread -o $@

$(BUILD)/runners-%/ready: tests/runners.mk tests/requirements.txt $(UV)
	$(call say,VENV,$(@D))
	$(Q)$(UV) venv --quiet --clear --python $(TEST_PYTHON) $(@D)
	$(Q)$(UV) pip install --quiet --python $(@D)/bin/python $(RUNNERS_$*)
	$(Q)touch $@

.PHONY: test-runners test-runners-new test-runners-old
test-runners: test-runners-new test-runners-old

test-runners-old: RUNNER_TESTS := -k "lit or meson"
test-runners-new test-runners-old: test-%: $(BUILD)/%/ready equipment $(GTEST_CASES) $(VENV)/ready
	$(call say,TEST,tests/e2e/runners with the $(*:runners-%=%) tools)
	$(Q)BUILD=$(BUILD) RUNNER_TOOLS=$(abspath $(<D))/bin SUITE_PYTHON=$(abspath $(<D))/bin/python \
		$(PYTEST) -n 4 tests/e2e/runners $(RUNNER_TESTS)

.PHONY: bench-runners
bench-runners: $(BUILD)/runners-new/ready equipment $(GTEST_CASES) $(VENV)/ready
	$(Q)BUILD=$(BUILD) RUNNER_TOOLS=$(abspath $(<D))/bin $(VENV_PYTHON) scripts/bench_runners.py
