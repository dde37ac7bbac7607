// A compartment's settings. Its file has a line `key = value` for each option of `uw box create`.
#pragma once

#include "tools/uw/box/messages.h"
#include "tools/uw/box/texts.h"

#include <stdint.h>

struct Settings {
    // 0 is no limit.
    uint64_t cpu;    // In percent of one CPU.
    uint64_t memory; // In bytes.
    uint64_t tasks;

    uint32_t address; // In the host's byte order. 0 is no network.
    bool is_isolated;
    struct Texts hidden;
    struct Texts services;
};

// Returns false if there is no such key, and exits if the value is wrong.
bool set(struct Settings* settings, const char* key, const char* value);

// A limit in bytes, such as 64M, or 0 for `none`.
uint64_t parse_size(const char* key, const char* value, uint64_t least);

const char* spell_address(uint32_t address);
const char* spell_settings(const struct Settings* settings);
struct Settings parse_settings(const char* path, char* content);
