#include "hv/emulate/word_store.hpp"

namespace uw {
namespace {

using orders::Register;

// Intel SDM volume 2, tables 2-2 and 2-3.
constexpr u8 mod_no_displacement = 0;
constexpr u8 mod_register = 3;
constexpr u8 no_base = 5; // With `mod_no_displacement`.
constexpr Register no_index = Register::rsp;

constexpr u64 written_before = x86::entry::accessed | x86::entry::dirty;

} // namespace

std::optional<WordStore> WordStore::from(const Decoded& decoded) {
    const auto move = MemoryInstruction::from(decoded);
    const auto& raw = decoded.raw;
    const bool has_sib = (decoded.attributes & ZYDIS_ATTRIB_HAS_SIB) != 0;
    const u8 base = has_sib ? raw.sib.base : raw.modrm.rm;
    const bool has_only_rex = raw.prefix_count == 1; // No size is 64 bits without that one.
    if (!move || move->reads() || move->size() != sizeof(u64) || !has_only_rex ||
        (decoded.attributes & ZYDIS_ATTRIB_HAS_MODRM) == 0 || raw.modrm.mod == mod_register ||
        (raw.modrm.mod == mod_no_displacement && base == no_base)) {
        return std::nullopt;
    }
    WordStore store;
    store.move_ = *move;
    store.base_ = static_cast<Register>(raw.rex.B << 3 | base);
    store.index_ = has_sib ? static_cast<Register>(raw.rex.X << 3 | raw.sib.index) : no_index;
    store.scale_ = store.index_ != no_index ? bit(raw.sib.scale) : 0;
    store.displacement_ = raw.disp.value;
    return store;
}

Virtual WordStore::target(const Vcpu& vcpu) const {
    return {vcpu.read_register(base_) + displacement_ +
            (scale_ != 0 ? vcpu.read_register(index_) * scale_ : 0)};
}

// The fault shows that the guest's own tables allow a write there. But it may be that of a word's
// second part, and the processor need not have marked the page as dirty yet.
bool WordStore::carry_out(GuestMemory& memory, Vcpu& vcpu, Physical address,
                          PageWatches::Watch own) const {
    const Translation found = memory.translate(vcpu.paging(), target(vcpu));
    const u64 entry = found.leaf_entry ? memory.load<u64>(*found.leaf_entry).value_or(0) : 0;
    if (found.address != address || (~entry & written_before) != 0 ||
        !memory.store_in_watched_page(address, move_.value_written(vcpu), own)) {
        return false;
    }
    move_.finish(vcpu, 0);
    return true;
}

} // namespace uw
