#include "hv/net/stack.hpp"

#include <cstring>

namespace uw::net {

extern "C" [[gnu::visibility("hidden")]] const u8 stack_image[];

namespace {

static_assert(Domain::addresses.start == UW_STACK_BASE);

constexpr u64 table_pages = 16;

const UwStackHeader& header() {
    return *reinterpret_cast<const UwStackHeader*>(stack_image);
}

const u8* in_image(u64 address) {
    return stack_image + (address - UW_STACK_BASE);
}

} // namespace

u64 Stack::pages_needed() {
    return pages_for(header().end - header().variables) + pages_for(UW_STACK_DMA_SIZE) +
           pages_for(sizeof(UwMailbox)) + table_pages;
}

bool Stack::prepare(PagePool& pool, Range registers) {
    using enum HostSpace::Use;
    const UwStackHeader& parts = header();
    auto* root = pool.make<x86::Table>();
    domain_ = root != nullptr ? pool.make<Domain>(pool, *root) : nullptr;
    mailbox_ = pool.make<UwMailbox>();
    variables_ = pool.take_pages(pages_for(parts.end - parts.variables));
    dma_ = pool.take_pages(pages_for(UW_STACK_DMA_SIZE));
    const auto map = [&](u64 start, u64 end, const void* memory, HostSpace::Use use) {
        return domain_->map({start, pages_for(end - start) * page_size}, {address_of(memory)}, use);
    };
    return domain_ != nullptr && mailbox_ != nullptr && !variables_.empty() && !dma_.empty() &&
           map(UW_STACK_BASE, parts.constants, stack_image, code) &&
           map(parts.constants, parts.variables, in_image(parts.constants), constants) &&
           map(parts.variables, parts.stack - page_size, variables_.data(), variables) &&
           map(parts.stack, parts.end, &variables_[parts.stack - parts.variables], variables) &&
           map(UW_STACK_MAILBOX, UW_STACK_MAILBOX + sizeof(UwMailbox), mailbox_, variables) &&
           map(UW_STACK_DMA, UW_STACK_DMA + dma_.size(), dma_.data(), variables) &&
           domain_->map({UW_STACK_REGISTERS, registers.size}, {registers.start}, device);
}

void Stack::renew() {
    std::memset(variables_.data(), 0, variables_.size());
    std::memcpy(variables_.data(), in_image(header().variables),
                header().zeros - header().variables);
    std::memset(mailbox_, 0, sizeof *mailbox_);
}

std::optional<Domain::Trap> Stack::run(HostCpu& cpu) {
    mailbox_->is_answered = 0;
    const Domain::Trap trap = domain_->run(cpu, header().entry, header().end);
    return mailbox_->is_answered != 0 ? std::nullopt : std::optional{trap};
}

} // namespace uw::net
