# `make` builds everything under build/, in the layout of an installation; build/bin/gpugate works
# from there. docs/development.md lists the other targets.

BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
PYTHON ?= python3

VERSION := $(shell sed -n 's/^.define GPUGATE_VERSION "\(.*\)"/\1/p' include/gpugate.h)

# A recipe prints one short line, with $(call say,WORD,name). With V=1 it prints its commands
# instead, and with -s nothing.
Q := $(if $(filter 1,$(V)),,@)
SILENT := $(findstring s,$(firstword -$(MAKEFLAGS)))
say = $(if $(Q),$(if $(SILENT),,@echo '$(1) $(2)'))

PACKAGES := libuv jansson sqlite3 expat
BASE_FLAGS := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Wshadow $(WERROR) -pthread $(SANITIZE)
SOURCE_FLAGS := $(BASE_FLAGS) -Iinclude -Isrc
PACKAGE_FLAGS = $(shell $(PKG_CONFIG) --cflags $(PACKAGES))

# A portable build has libuv, jansson, SQLite and Expat linked in. glibc is not: a static program
# cannot load ROCm SMI. Debian names libuv's archive libuv_a.a.
ifdef PORTABLE
STATIC_UV = $(if $(filter /%,$(shell $(CC) -print-file-name=libuv_a.a)),-luv_a,-luv)
PROGRAM_LIBS ?= -Wl,-Bstatic $(STATIC_UV) -ljansson -lsqlite3 -lexpat -Wl,-Bdynamic -ldl -lm -lrt
else
PROGRAM_LIBS ?= $(shell $(PKG_CONFIG) --libs $(PACKAGES)) -ldl
endif

# The shared libraries run in other people's processes: they need glibc 2.28 and nothing else.
SHARED_FLAGS := -fPIC -include src/util/glibc.h
SHARED_LINK := -shared -Wl,-z,defs,-z,nodelete,-Bsymbolic-functions
SHARED_LIBS := -Wl,--no-as-needed -l:libdl.so.2 -l:libpthread.so.0

PROGRAM_SOURCES := $(filter-out src/gate/%,$(wildcard src/*/*.c src/*/*/*.c))
CLIENT_SOURCES := $(wildcard src/client/*.c src/wire/*.c) \
	$(addprefix src/util/,descriptors.c error.c pin.c spawn.c units.c)
GATE_SOURCES := $(wildcard src/gate/*.c src/gate/*.S) $(addprefix src/util/,log.c map.c pin.c)

# With GLIBC_SYSROOT, everything is linked against the glibc in that folder, so a call of a newer
# function fails the link. The headers stay this machine's, as they are for the static libraries.
ifdef GLIBC_SYSROOT
BASE_FLAGS += -B$(GLIBC_SYSROOT)/usr/lib64 -L$(GLIBC_SYSROOT)/lib64 -Wl,--sysroot=$(GLIBC_SYSROOT)
PROGRAM_SOURCES += scripts/old_glibc.c
endif

PROGRAM_OBJECTS := $(PROGRAM_SOURCES:%=$(BUILD)/objects/%.o)
CLIENT_OBJECTS := $(CLIENT_SOURCES:%=$(BUILD)/objects/shared/%.o)
GATE_OBJECTS := $(GATE_SOURCES:%=$(BUILD)/objects/shared/%.o)

PLUGIN := lib/gpugate/python
PLUGIN_INFO := $(PLUGIN)/gpugate-$(VERSION).dist-info
CMAKE_PACKAGE := lib/cmake/gpugate
EXECUTABLES := bin/gpugate lib/libgpugate.so.0 lib/gpugate/libgpugate-preload.so
UNIT_FOLDER = $(DESTDIR)$(PREFIX)/lib/systemd/system
MANUALS := $(foreach page,$(notdir $(wildcard man/*)),share/man/man$(subst .,,$(suffix $(page)))/$(page))
DATA := include/gpugate.h lib/pkgconfig/gpugate.pc share/gpugate/gpugate.json $(MANUALS) \
	share/bash-completion/completions/gpugate share/zsh/site-functions/_gpugate \
	$(PLUGIN_INFO)/METADATA $(PLUGIN_INFO)/entry_points.txt \
	$(addprefix $(CMAKE_PACKAGE)/gpugate-,config.cmake config-version.cmake ctest.cmake) \
	$(patsubst src/%,$(PLUGIN)/%,$(wildcard src/*/*.py src/*/*/*.py))

define copy
$(call say,COPY,$(<:src/%=%))
$(Q)install -D -m 644 $< $@
endef

.PHONY: all portable wheel deb install clean
.DELETE_ON_ERROR:

all: $(addprefix $(BUILD)/,$(EXECUTABLES) $(DATA) lib/libgpugate.so)

$(BUILD)/objects/shared/%.c.o: %.c Makefile
	@mkdir -p $(@D)
	$(call say,CC,$(<:src/%=%) (shared))
	$(Q)$(CC) $(SOURCE_FLAGS) $(SHARED_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/objects/shared/%.S.o: %.S
	@mkdir -p $(@D)
	$(call say,CC,$(<:src/%=%))
	$(Q)$(CC) -fPIC -c $< -o $@

$(BUILD)/objects/%.c.o: %.c Makefile
	@mkdir -p $(@D)
	$(call say,CC,$(<:src/%=%))
	$(Q)$(CC) $(SOURCE_FLAGS) $(PACKAGE_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/objects/src/report/html.c.o: src/report/page.html

$(BUILD)/bin/gpugate: $(PROGRAM_OBJECTS)
	@mkdir -p $(@D)
	$(call say,LINK,$(@F))
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(PROGRAM_LIBS) -o $@

$(BUILD)/lib/libgpugate.so.0: $(CLIENT_OBJECTS) src/client/exports.map
	@mkdir -p $(@D)
	$(call say,LINK,$(@F))
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $(SHARED_LINK) -Wl,-soname,$(@F) \
		-Wl,--version-script,src/client/exports.map $(CLIENT_OBJECTS) $(SHARED_LIBS) -o $@

$(BUILD)/lib/libgpugate.so:
	@mkdir -p $(@D)
	$(call say,GEN,$(@F))
	$(Q)ln -sf libgpugate.so.0 $@

# An RPATH, not a RUNPATH: LD_LIBRARY_PATH must not pair the gate with another version's library.
$(BUILD)/lib/gpugate/libgpugate-preload.so: $(GATE_OBJECTS) $(BUILD)/lib/libgpugate.so.0 \
		src/gate/exports.map
	@mkdir -p $(@D)
	$(call say,LINK,$(@F))
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(LDFLAGS) $(SHARED_LINK) -Wl,--version-script,src/gate/exports.map \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/..' $(filter-out %.map,$^) $(SHARED_LIBS) -o $@

$(BUILD)/lib/pkgconfig/gpugate.pc: src/client/gpugate.pc.in include/gpugate.h
	@mkdir -p $(@D)
	$(call say,GEN,$(@F))
	$(Q)sed 's/@VERSION@/$(VERSION)/' $< >$@

$(BUILD)/$(CMAKE_PACKAGE)/%: src/ctest/cmake/%.in include/gpugate.h
	@mkdir -p $(@D)
	$(call say,GEN,$(@F))
	$(Q)sed 's/@VERSION@/$(VERSION)/' $< >$@

$(BUILD)/$(CMAKE_PACKAGE)/%: src/ctest/cmake/%
	$(copy)

# Just enough of a Python distribution for pytest to find the plugin on PYTHONPATH.
$(BUILD)/$(PLUGIN_INFO)/METADATA:
	@mkdir -p $(@D)
	$(call say,GEN,$(@F))
	$(Q)printf 'Metadata-Version: 2.1\nName: gpugate\nVersion: $(VERSION)\n' >$@

$(BUILD)/$(PLUGIN_INFO)/entry_points.txt:
	@mkdir -p $(@D)
	$(call say,GEN,$(@F))
	$(Q)printf '[pytest11]\npytest_gpugate = pytest_gpugate\n' >$@

$(BUILD)/$(PLUGIN)/%.py: src/%.py
	$(copy)

$(BUILD)/include/%: include/%
	$(copy)

$(BUILD)/share/gpugate/%: config/%
	$(copy)

$(BUILD)/share/bash-completion/completions/gpugate: scripts/completion.bash
	$(copy)

$(BUILD)/share/zsh/site-functions/_gpugate: scripts/completion.zsh
	$(copy)

.SECONDEXPANSION:
$(addprefix $(BUILD)/,$(MANUALS)): man/$$(@F)
	$(copy)

portable:
	$(Q)$(MAKE) --no-print-directory all BUILD=$(BUILD)/portable PORTABLE=1

OLD_GLIBC := $(abspath $(BUILD))/glibc-2.28

$(OLD_GLIBC)/sysroot:
	$(call say,CONDA,$(BUILD)/$(notdir $(@D)))
	$(Q)command -v micromamba >/dev/null || { echo 'make wheel needs micromamba, to fetch' \
		'glibc 2.28. `pip wheel .` builds a wheel for the glibc of this machine.' >&2; exit 1; }
	$(Q)micromamba create --quiet --yes --prefix $(@D) --channel conda-forge sysroot_linux-64=2.28
	$(Q)ln -s x86_64-conda-linux-gnu/sysroot $@

wheel: $(OLD_GLIBC)/sysroot
	$(call say,WHEEL,$(BUILD)/packages)
	$(Q)rm -f $(BUILD)/packages/gpugate-*.whl
	$(Q)GLIBC_SYSROOT=$(realpath $<) $(PYTHON) -m pip wheel --quiet --no-deps \
		--wheel-dir $(BUILD)/packages .

deb:
	$(call say,DEB,$(BUILD)/packages)
	$(Q)scripts/build-deb $(VERSION) $(BUILD)/packages

install: all
	$(call say,INSTALL,$(DESTDIR)$(PREFIX))
	$(Q)for file in $(EXECUTABLES); do \
		install -D -m 755 $(BUILD)/$$file "$(DESTDIR)$(PREFIX)/$$file" || exit; done
	$(Q)for file in $(DATA); do \
		install -D -m 644 $(BUILD)/$$file "$(DESTDIR)$(PREFIX)/$$file" || exit; done
	$(Q)ln -sf libgpugate.so.0 "$(DESTDIR)$(PREFIX)/lib/libgpugate.so"
	$(Q)install -D -m 644 config/gpugate.sysusers "$(DESTDIR)$(PREFIX)/lib/sysusers.d/gpugate.conf"
	$(Q)install -D -m 644 -t "$(UNIT_FOLDER)" config/gpugate.socket config/gpugate.service
	$(Q)sed -i 's|=/usr/bin/gpugate |=$(PREFIX)/bin/gpugate |' "$(UNIT_FOLDER)/gpugate.service"

clean:
	$(call say,CLEAN,$(BUILD))
	$(Q)rm -rf $(BUILD)

-include tests/tests.mk tests/robustness.mk

-include $(PROGRAM_OBJECTS:.o=.d) $(CLIENT_OBJECTS:.o=.d) $(GATE_OBJECTS:.o=.d)
