# D3, which draws the report's charts, and its licence. Each report carries both.

PACKAGE_DATA += $(DATA)/d3.min.js $(DATA)/d3.copyright

D3_SCRIPT := usr/share/nodejs/d3/dist/d3.min.js
D3_LICENCE := usr/share/doc/node-d3/copyright

$(BUILD)/d3.min.js $(BUILD)/d3.copyright &: | build-packages
	$(call step,PREPARE)
	@$(call unpack,d3,$(BUILD)/d3,$(D3_SCRIPT) $(D3_LICENCE))
	@cp $(BUILD)/d3/$(D3_SCRIPT) $(BUILD)/d3.min.js
	@cp $(BUILD)/d3/$(D3_LICENCE) $(BUILD)/d3.copyright
