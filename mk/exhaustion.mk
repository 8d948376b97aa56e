# A copy of the module whose allocations spec/exhaustion can fail. Only `make test` builds it.
STARVED_CALLS := malloc calloc realloc reallocarray strdup strndup asprintf open_memstream \
  json_loadb

TEST_BUILDS += $(BUILD)/starved/tenure.so

$(BUILD)/starved/tenure.so: $(OBJECTS) $(BUILD)/spec/exhaustion/starve.o
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,nodelete $(STARVED_CALLS:%=-Wl,--wrap=%) $(ALL_LDFLAGS) -o $@ $^ $(LIBS)
