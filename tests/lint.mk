# The linters and the formatters.

C_FILES = $(wildcard include/*.h scripts/*.c src/*/*.[ch] src/*/*/*.[ch] tests/*/*.[ch] tests/*/*/*.[ch])
SHELL_FILES = .ci/run scripts/setup scripts/build-deb scripts/completion.bash debian/prerm \
	debian/postrm tests/e2e/packages/boot
LINTS := $(addprefix lint-,format layers python shell manuals recipes warnings tidy)

.PHONY: lint $(LINTS) programs format

lint: $(LINTS)

lint-format:
	$(call say,LINT,clang-format)
	$(Q)clang-format --dry-run --Werror $(C_FILES) $(wildcard tests/*/*.cc)

lint-layers:
	$(call say,LINT,scripts/check_layers.py)
	$(Q)$(PYTHON) scripts/check_layers.py

lint-python: $(VENV)/ready
	$(call say,LINT,ruff and mypy)
	$(Q)$(VENV)/bin/ruff check
	$(Q)$(VENV)/bin/ruff format --check
	$(Q)$(VENV)/bin/mypy src/pytest_gpugate src/gpugate_runners scripts

lint-shell:
	$(call say,LINT,shellcheck)
	$(Q)shellcheck $(SHELL_FILES)

lint-manuals:
	$(call say,LINT,mandoc)
	$(Q)mandoc -T lint -W warning man/*

ACTIONLINT := $(BUILD)/actionlint/bin/actionlint
CHECK_JSONSCHEMA := $(VENV)/bin/check-jsonschema

$(ACTIONLINT):
	$(call say,CONDA,$(BUILD)/actionlint)
	$(Q)micromamba create --quiet --yes --prefix $(abspath $(BUILD))/actionlint --channel conda-forge \
		actionlint=1.7.12

# A recipe is the block of docs/ci.md whose first line is a comment that ends in the file's name.
$(BUILD)/recipes/%.yml: docs/ci.md
	$(Q)mkdir -p $(@D)
	$(Q)sed -n '/^# .*$(@F)$$/,/^```/{/^```/!p}' $< >$@
	$(Q)test -s $@

# A self-hosted runner's label is its owner's choice, which actionlint cannot know.
lint-recipes: $(BUILD)/recipes/gpu.yml $(BUILD)/recipes/gitlab-ci.yml $(ACTIONLINT) $(VENV)/ready
	$(call say,LINT,actionlint and check-jsonschema)
	$(Q)$(ACTIONLINT) -ignore 'label "gpu" is unknown' $< $(wildcard docs/examples/github-*.yml)
	$(Q)$(CHECK_JSONSCHEMA) --builtin-schema vendor.gitlab-ci --data-transform gitlab-ci $(word 2,$^)

programs: equipment $(addprefix $(TEST_BUILD)/,unit scaling overhead rocm/libkfd.so rocm/actor-unlinked instant/libamdhip64.so)

# A build that has WERROR set needs no second one.
ifdef WERROR
lint-warnings: programs
else
lint-warnings:
	$(Q)$(MAKE) --no-print-directory BUILD=$(BUILD)/lint WERROR=-Werror programs
endif

# The analyzer leaves a function after this many steps. Nearly all of its time goes to the few
# functions whose paths it cannot exhaust. Its own default, 225000, takes several times as long.
TIDY_STEPS ?= 20000

lint-tidy:
	$(call say,LINT,clang-tidy)
	$(Q)printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I {} clang-tidy --quiet {} -- \
		$(SOURCE_FLAGS) $(PACKAGE_FLAGS) -iquote tests/emulator -Itests/emulator/kfd -Wno-unused-parameter \
		-fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)

format: $(VENV)/ready
	$(Q)clang-format -i $(C_FILES) $(wildcard tests/*/*.cc)
	$(Q)$(VENV)/bin/ruff check --fix-only
	$(Q)$(VENV)/bin/ruff format
