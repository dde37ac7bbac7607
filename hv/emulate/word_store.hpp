// The MOV of an aligned 64-bit word to RAM, with which kernels write their page tables. To emulate
// it saves a watcher the step, and so the second exit and the copying of tables.
#pragma once

#include "hv/emulate/instruction_cache.hpp"
#include "hv/emulate/memory_instruction.hpp"

namespace uw {

class WordStore {
public:
    // Empty for any other instruction, and for one with a prefix or with no base register.
    static std::optional<WordStore> from(const Decoded& decoded);

    // After a plain write fault at `address`, for that page's only watcher. False means that
    // nothing was done, and that the processor must run the instruction.
    [[nodiscard]] bool carry_out(GuestMemory& memory, Vcpu& vcpu, Physical address,
                                 PageWatches::Watch own) const;

    Virtual target(const Vcpu& vcpu) const;

private:
    MemoryInstruction move_;
    orders::Register base_ = orders::Register::rax;
    orders::Register index_ = orders::Register::rax;
    u8 scale_ = 0; // Zero if there is no index.
    u64 displacement_ = 0;
};

using WordStores = InstructionCache<WordStore>;

} // namespace uw
