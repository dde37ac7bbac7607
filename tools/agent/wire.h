// Messages to and from the host. The other end is tools/underwatch/emulator/agent_wire.py.
//
// A message is a kind (one byte), a job number (four bytes, little-endian) and a payload. SLIP
// (RFC 1055) frames it, so that the two ends find each other again after the machine restarts. One
// from the host ends with its Adler-32, since a rollback can cut a piece out of it.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum message_kind {
    // From the host.
    MESSAGE_RUN = 'X', // the arguments, each ending in a zero byte
    MESSAGE_KILL = 'K',
    MESSAGE_ASK = 'A', // after a rollback: whether the job is still there
    MESSAGE_POWER_OFF = 'P',
    MESSAGE_REBOOT = 'B',
    // To the host.
    MESSAGE_READY = 'R',
    MESSAGE_STDOUT = 'O',
    MESSAGE_STDERR = 'E',
    MESSAGE_GONE = 'G',   // the answer, if it is not
    MESSAGE_STATUS = 'S', // one byte, as a shell would give it
};

enum { WIRE_MAX_SENT = 4096, WIRE_MAX_RECEIVED = 1 << 20 }; // bytes of payload

struct message {
    enum message_kind kind;
    uint32_t job;
    char* payload;
    size_t size;
};

// Opens the serial port and returns its descriptor, to wait on.
int wire_open(const char* device);

// Reads what has arrived, and calls `handle` for each message that this completes.
void wire_receive(void (*handle)(const struct message*));

void wire_send(enum message_kind kind, uint32_t job, const void* payload, size_t size);

// Returns once everything sent has left the port.
void wire_drain(void);
