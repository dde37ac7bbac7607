// AMD has no page that can be run but not read. So such a page is left out of the tables, and a CPU
// that fetches from it moves to a view that has it, and in which no other page can be run. The next
// fetch from elsewhere ends that. Only code in the page itself can read what it holds.
#pragma once

#include "hv/base/static_vector.hpp"
#include "hv/memory/page_table.hpp"

namespace uw::svm {

class CodeView {
public:
    struct Page {
        u64 frame = 0;
        bool is_writable = false;
        bool is_runnable = false;
        bool is_hidden = false;
    };

    explicit CodeView(u64 base_root) : base_(base_root) {}

    // The tables that say what the guest may do. Call it again whenever they may have changed.
    void rebase(u64 base_root) {
        base_ = base_root;
        is_built_ = false;
    }
    u64 base() const { return base_; }

    // What those tables say.
    Page find(Physical address) const;

    // For a fetch that failed, from a runnable page.
    void follow(Physical page, Virtual instruction);

    // So that the next fetch from a hidden page fails anew.
    void close() {
        open_.clear();
        last_instruction_ = {};
    }

    // What the CPU is to run on.
    u64 root();

    // Tables from which nothing can be run, so that the first fetch exits.
    u64 fenced_root();

    // Whether the view was made anew since the last call, so that the TLB is out of date.
    bool take_change() { return std::exchange(has_changed_, false); }

private:
    using Pages = StaticVector<Physical, 2>; // An instruction may lie in two.

    u64 build(const Pages& pages);
    void open(Physical page);
    x86::Table& fenced_copy(const x86::Table& table);

    u64 base_;
    Pages open_;
    Pages built_;
    bool is_built_ = false;
    bool has_changed_ = false;
    Physical last_page_;
    Virtual last_instruction_;
    size_t used_ = 0;
    std::array<x86::Table, 2 * PageTable::top_level - 1> tables_{};
};

} // namespace uw::svm
