TEST_PACKAGES += default-jdk-headless libcurator-recipes-java libcurator-discovery-java
BENCHES += bench-watch

# ONLY= some of: load deep latency recovery picks
.PHONY: bench-watch
bench-watch:
	$(call need,$(SERVER_PACKAGES) default-jdk-headless libcurator-recipes-java libcurator-discovery-java)
	+$(build) $(BUILD)/watch_client
	@$(RUN) $(LUA) spec/bench/watch.lua $(BUILD)/watch_client $(ONLY)

$(BUILD)/watch_client: $(BUILD)/spec/bench/watch_client.o
	$(CC) $(ALL_LDFLAGS) -o $@ $^ -lzookeeper_st
