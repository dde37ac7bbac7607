// The contract between the hypervisor and the network stack, which is C and runs in ring 3. To the
// hypervisor, all that the stack writes here is untrusted. Addresses and ports are plain numbers,
// and errors are Linux's.
#pragma once

#include "hv/boot.h"

#define UW_SOCKETS 64U
#define UW_MAILBOX_DATA 16384U
#define UW_MAX_DATAGRAM 1472U

// What lies where in the stack's address space. stack.ld has the same base.
#define UW_STACK_BASE 0x7d0000000000U
#define UW_STACK_MAILBOX (UW_STACK_BASE + 0x10000000U)
#define UW_STACK_REGISTERS (UW_STACK_BASE + 0x11000000U)
#define UW_STACK_DMA (UW_STACK_BASE + 0x12000000U)
#define UW_STACK_DMA_SIZE 0x82000U

// The image starts with this. Each part starts on a page.
struct UwStackHeader {
    UwU64 entry;
    UwU64 constants;
    UwU64 variables;
    UwU64 zeros; // Where the file ends.
    UwU64 stack; // The page below it is left out.
    UwU64 end;
};

enum UwStackCall {
    UW_START, // `data` is a UwStackStart.
    UW_POLL,
    UW_OPEN, // Gives a socket: a stream if `flag` is set.
    UW_BIND,
    UW_LISTEN, // `size` is the backlog.
    UW_ACCEPT, // Gives a socket.
    UW_CONNECT,
    UW_SEND,    // Gives the bytes taken. A datagram goes to the endpoint.
    UW_RECEIVE, // Gives the bytes, or a datagram's whole size and endpoint. `flag` only peeks.
    UW_SHUT,    // `size` has UW_SHUT_ bits.
    UW_TAKE_ERROR,
    UW_CLOSE, // `flag` resets the connection.
    UW_LINK_SEND,
    UW_LINK_RECEIVE,
    UW_FAULT, // Writes to the address in `data`.
};

enum { UW_SHUT_READING = 1, UW_SHUT_WRITING = 2 };

// As poll(2) has them.
enum {
    UW_READABLE = 0x41,
    UW_WRITABLE = 0x104,
    UW_FAILED = 0x8,
    UW_HUNG_UP = 0x10,
    UW_PEER_DONE = 0x2000,
};

enum {
    UW_EPERM = 1,
    UW_EINTR = 4,
    UW_EAGAIN = 11,
    UW_ENOMEM = 12,
    UW_EFAULT = 14,
    UW_EINVAL = 22,
    UW_EPIPE = 32,
    UW_EDESTADDRREQ = 89,
    UW_EMSGSIZE = 90,
    UW_EOPNOTSUPP = 95,
    UW_EAFNOSUPPORT = 97,
    UW_EADDRINUSE = 98,
    UW_ENETDOWN = 100,
    UW_ENETUNREACH = 101,
    UW_ECONNABORTED = 103,
    UW_ECONNRESET = 104,
    UW_ENOBUFS = 105,
    UW_EISCONN = 106,
    UW_ENOTCONN = 107,
    UW_ETIMEDOUT = 110,
    UW_ECONNREFUSED = 111,
    UW_EALREADY = 114,
    UW_EINPROGRESS = 115,
};

struct UwEndpoint {
    UwU32 address;
    UwU16 port;
};

struct UwStackStart {
    UwNetwork settings;
    UwU64 dma_address; // As the card must give it.
};

struct UwSocketState {
    UwU32 readiness;
    UwU32 waiting; // Bytes to read: for datagrams, those of the first.
    struct UwEndpoint own;
    struct UwEndpoint peer;
};

struct UwLinkState {
    UwU32 has_host;
    UwU32 room;
    UwU32 unacknowledged;
    UwU32 refusals; // Of wrong keys and forged messages, so far.
    UwU32 refused;  // The address of the last.
};

struct UwMailbox {
    // A call.
    UwU32 call;
    UwU32 socket;
    UwU32 size;
    UwU32 flag;
    UwU32 milliseconds;
    struct UwEndpoint endpoint;

    // Its answer. The stack ends each call with a UD2.
    UwU32 is_answered;
    __INT32_TYPE__ result; // An error is negative.
    UwU32 frames;          // That came in meanwhile.
    UwU64 stirred;         // A bit for each socket that the network has changed meanwhile.

    UwU32 address;
    struct UwLinkState link;
    struct UwSocketState sockets[UW_SOCKETS];
    UwU8 data[UW_MAILBOX_DATA];
};
