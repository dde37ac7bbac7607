// Stands in for hv/vmx/instructions.hpp. The model processor in machine.cpp defines these.
#pragma once

#include "hv/x86/registers.hpp"

namespace uw::vmx {

enum class Scope : u64 { one_context = 1, one_context_but_globals = 3 };

u64 vmread(u64 field);
void vmwrite(u64 field, u64 value);
void invept(u64 ept_pointer);
void invvpid(Scope scope, u16 vpid);

class VmxVcpu;
void resume_guest(x86::Registers* registers, VmxVcpu* vcpu);

} // namespace uw::vmx
