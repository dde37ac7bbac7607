// What makes a process a member, once it is in the compartment's group and namespaces.
#pragma once

#include "introspect/compartments/entry.h"
#include "tools/uw/box/store.h"

// It looks the services up, so this comes before the view is entered.
struct UwEntry entry_for(const struct Box* box, bool starts);

// Tells the hypervisor, and gives root's powers over the machine up. There is no way back.
void become_member(const struct Box* box, const struct UwEntry* entry);
