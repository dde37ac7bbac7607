// NVMe's registers, queue entries and commands (NVM Express 1.4, chapters 3 to 6).
#pragma once

#include "hv/base/address.hpp"

namespace uw::disk::nvme {

namespace reg {
inline constexpr u32 capabilities = 0x00; // This and the two queues' addresses have 64 bits.
inline constexpr u32 version = 0x08;
inline constexpr u32 set_mask = 0x0c;
inline constexpr u32 clear_mask = 0x10;
inline constexpr u32 configuration = 0x14;
inline constexpr u32 status = 0x1c;
inline constexpr u32 admin_sizes = 0x24;
inline constexpr u32 admin_submissions = 0x28;
inline constexpr u32 admin_completions = 0x30;
inline constexpr u32 doorbells = 0x1000; // For each queue, its tail's and then its head's.
} // namespace reg

namespace capability {
inline constexpr BitField last_entry{0, 16};
inline constexpr u64 contiguous_queues = bit(16);
inline constexpr BitField timeout{24, 8};
inline constexpr u64 timeout_milliseconds = 500;
inline constexpr BitField doorbell_stride{32, 4};
inline constexpr u64 nvm_commands = bit(37);
inline constexpr BitField smallest_page{48, 4};
} // namespace capability

namespace configuration {
inline constexpr u32 enabled = bit(0);
inline constexpr BitField page{7, 4};
inline constexpr BitField shutdown{14, 2};
inline constexpr u32 usual_entry_sizes = 6 << 16 | 4 << 20;
} // namespace configuration

namespace state {
inline constexpr u32 ready = bit(0);
inline constexpr u32 fatal = bit(1);
inline constexpr u32 shutting_down = bit(2);
inline constexpr u32 shut_down = bit(3);
} // namespace state

inline constexpr BitField last_admin_submission{0, 12};
inline constexpr BitField last_admin_completion{16, 12};

// Opcodes. Their lowest two bits tell which way the data goes.
inline constexpr u8 to_device = bit(0);
inline constexpr u8 to_memory = bit(1);

namespace admin {
inline constexpr u8 delete_submissions = 0x00;
inline constexpr u8 create_submissions = 0x01;
inline constexpr u8 get_log = 0x02;
inline constexpr u8 delete_completions = 0x04;
inline constexpr u8 create_completions = 0x05;
inline constexpr u8 identify = 0x06;
inline constexpr u8 abort = 0x08;
inline constexpr u8 set_features = 0x09;
inline constexpr u8 get_features = 0x0a;
inline constexpr u8 await_event = 0x0c;
inline constexpr u8 commit_firmware = 0x10;
inline constexpr u8 download_firmware = 0x11;
inline constexpr u8 self_test = 0x14;
inline constexpr u8 keep_alive = 0x18;
inline constexpr u8 format = 0x80;
inline constexpr u8 security_send = 0x81;
inline constexpr u8 security_receive = 0x82;
inline constexpr u8 sanitize = 0x84;
} // namespace admin

namespace io {
inline constexpr u8 flush = 0x00;
inline constexpr u8 write = 0x01;
inline constexpr u8 read = 0x02;
inline constexpr u8 write_uncorrectable = 0x04;
inline constexpr u8 compare = 0x05;
inline constexpr u8 write_zeroes = 0x08;
inline constexpr u8 manage_dataset = 0x09;
inline constexpr u8 verify = 0x0c;
} // namespace io

namespace feature {
inline constexpr BitField id{0, 8};
inline constexpr BitField selection{8, 3};
inline constexpr u32 only_capabilities = 3;
inline constexpr u32 saved = bit(31);
inline constexpr u8 arbitration = 0x01;
inline constexpr u8 queue_counts = 0x07;
} // namespace feature

// With its type, and all but success with "do not retry".
enum class Status : u16 {
    success = 0,
    invalid_opcode = 0x4001,
    invalid_field = 0x4002,
    transfer_error = 0x4004,
    internal_error = 0x4006,
    invalid_namespace = 0x400b,
    out_of_range = 0x4080,
    invalid_completion_queue = 0x4100,
    invalid_queue = 0x4101,
    invalid_queue_size = 0x4102,
    too_many_events = 0x4105,
    invalid_vector = 0x4108,
    invalid_format = 0x410a,
    queue_in_use = 0x410c,
};

inline constexpr u32 all_namespaces = ~u32{0};
inline constexpr BitField lower_half{0, 16};
inline constexpr BitField upper_half{16, 16};

// In word 11 of the commands that create a queue.
inline constexpr u32 contiguous = bit(0);
inline constexpr u32 interrupts_enabled = bit(1);

// For dataset management.
inline constexpr BitField last_extent{0, 8};
inline constexpr u32 deallocate = bit(2);
struct Extent {
    u32 attributes;
    u32 blocks;
    u64 block;
};

struct Command {
    u8 opcode = 0;
    u8 flags = 0; // For fused commands and scatter-gather lists.
    u16 id = 0;
    u32 name_space = 0;
    u64 tags = 0;
    u64 metadata = 0;
    u64 first_page = 0;
    u64 more_pages = 0; // The second, or a list if there are more.
    u32 word_10 = 0;
    u32 word_11 = 0;
    u32 word_12 = 0;
    u32 word_13 = 0;
    u32 word_14 = 0;
    u32 word_15 = 0;

    u64 block() const { return u64{word_11} << 32 | word_10; }
    u32 blocks() const { return lower_half.get(word_12) + 1; }
    void set_block(u64 block) {
        word_10 = block;
        word_11 = block >> 32;
    }
};

struct Completion {
    static constexpr u16 phase = bit(0);

    u64 result;
    u16 submission_head;
    u16 submission_queue;
    u16 id;
    u16 status_and_phase;

    Status status() const { return static_cast<Status>(status_and_phase >> 1); }
};

static_assert(sizeof(Command) == 64 && sizeof(Completion) == 16);

// What IDENTIFY can describe, and offsets in its answers.
namespace identity {
inline constexpr BitField subject{0, 8};
inline constexpr u32 of_namespace = 0;
inline constexpr u32 of_controller = 1;
inline constexpr u32 of_active_namespaces = 2;

inline constexpr size_t blocks = 0;
inline constexpr size_t chosen_format = 26;
inline constexpr size_t formats = 128;
inline constexpr BitField format_index{0, 4};
inline constexpr BitField upper_format_index{5, 2};
inline constexpr BitField metadata_size{0, 16};
inline constexpr BitField block_shift{16, 8};

inline constexpr size_t largest_transfer = 77; // As a shift from pages, and 0 for no limit.
inline constexpr size_t admin_commands = 256;
inline constexpr size_t host_memory = 272;
inline constexpr size_t io_commands = 520;
inline constexpr size_t fused_commands = 522;
inline constexpr size_t scatter_gather = 536;
} // namespace identity

} // namespace uw::disk::nvme
