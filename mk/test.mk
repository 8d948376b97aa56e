TEST_PACKAGES += bsdutils socat lua-busted lua-luv lua-cqueues luarocks git openssl procps redis-tools

# These have targets of their own. The rock is built by luarocks, so never with a sanitizer.
SEPARATE_SPECS += sim faults bench fuzz soak $(if $(SANITIZE),rock)
SPEC ?= $(filter-out $(SEPARATE_SPECS:%=spec/%/),$(wildcard spec/*/))

# Specs mostly wait, so more files run at once than there are cores.
SPEC_JOBS ?= 3

.PHONY: test
test:
	$(call need,$(SERVER_PACKAGES) $(TEST_PACKAGES))
	+$(build) $(TEST_BUILDS)
	@$(RUN) SANITIZE=$(SANITIZE) mk/run-specs $(abspath $(BUILD)) $(SPEC_JOBS) \
	  $$(find $(SPEC) -name '*_spec.lua' | sort)

ifdef SANITIZE
all: $(BUILD)/lua5.4
$(BUILD)/lua5.4: $(BUILD)/spec/support/interpreter.o $(SANITIZER_OBJECTS)
	$(CC) $(ALL_LDFLAGS) -o $@ $^ $(LUA_LIBS)
endif

# The long-running checks that CI runs once, besides the specs.
CI_TARGETS += sim sim-mutants $(if $(wildcard spec/fuzz),fuzz)
.PHONY: ci-targets
ci-targets:
	+$(if $(CI_TARGETS),@$(MAKE) -s $(CI_TARGETS))
