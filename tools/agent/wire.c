#include "wire.h"

#include "fatal.h"

#include <fcntl.h>
#include <stdbool.h>
#include <termios.h>
#include <unistd.h>

enum { SLIP_END = 0xc0, SLIP_ESCAPE = 0xdb, SLIP_ESCAPED_END = 0xdc, SLIP_ESCAPED_ESCAPE = 0xdd };
enum { HEADER_SIZE = 1 + sizeof(uint32_t), CHECKSUM_SIZE = sizeof(uint32_t) };

static int port = -1;

int wire_open(const char* device) {
    struct termios mode;
    port = open(device, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (port < 0 || tcgetattr(port, &mode) != 0) {
        fatal("open", device);
    }
    cfmakeraw(&mode);
    cfsetspeed(&mode, B115200); // Divisor 1: as fast as the UART's clock allows.
    mode.c_cflag |= CLOCAL;
    if (tcsetattr(port, TCSANOW, &mode) != 0) {
        fatal("set up", device);
    }
    return port;
}

// RFC 1950, section 8.2.
static bool is_intact(const char* frame, size_t size) {
    enum { MODULUS = 65521 };
    uint32_t low = 1;
    uint32_t high = 0;
    for (size_t i = 0; i < size; i++) {
        low = (low + (uint8_t)frame[i]) % MODULUS;
        high = (high + low) % MODULUS;
    }
    const uint32_t checksum = high << 16 | low;
    return memcmp(frame + size, &checksum, sizeof checksum) == 0;
}

static void deliver(char* frame, size_t size, void (*handle)(const struct message*)) {
    struct message message = {
        .kind = (unsigned char)frame[0],
        .payload = frame + HEADER_SIZE,
        .size = size - HEADER_SIZE,
    };
    memcpy(&message.job, frame + 1, sizeof message.job);
    handle(&message);
}

void wire_receive(void (*handle)(const struct message*)) {
    static char frame[HEADER_SIZE + WIRE_MAX_RECEIVED + CHECKSUM_SIZE];
    static size_t size;
    static bool escaped;

    uint8_t bytes[4096];
    ssize_t count = read(port, bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++) {
        uint8_t byte = bytes[i];
        if (byte == SLIP_END) {
            if (size >= HEADER_SIZE + CHECKSUM_SIZE && size <= sizeof frame &&
                is_intact(frame, size - CHECKSUM_SIZE)) {
                deliver(frame, size - CHECKSUM_SIZE, handle);
            }
            size = 0;
        } else if (byte != SLIP_ESCAPE) {
            if (escaped) {
                byte = byte == SLIP_ESCAPED_END ? SLIP_END : SLIP_ESCAPE;
            }
            if (size < sizeof frame) {
                frame[size] = (char)byte;
            }
            size++;
        }
        escaped = bytes[i] == SLIP_ESCAPE;
    }
}

static uint8_t* escape(uint8_t* out, const void* data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = ((const uint8_t*)data)[i];
        if (byte == SLIP_END || byte == SLIP_ESCAPE) {
            *out++ = SLIP_ESCAPE;
            byte = byte == SLIP_END ? SLIP_ESCAPED_END : SLIP_ESCAPED_ESCAPE;
        }
        *out++ = byte;
    }
    return out;
}

void wire_send(enum message_kind kind, uint32_t job, const void* payload, size_t size) {
    uint8_t frame[2 * (HEADER_SIZE + WIRE_MAX_SENT + 1)];
    uint8_t* end = frame;
    *end++ = SLIP_END;
    *end++ = kind;
    end = escape(end, &job, sizeof job);
    end = escape(end, payload, size);
    *end++ = SLIP_END;

    for (const uint8_t* next = frame; next < end;) {
        ssize_t count = write(port, next, end - next);
        if (count >= 0) {
            next += count;
        } else if (errno != EINTR) {
            fatal("write to", "the host");
        }
    }
}

void wire_drain(void) {
    tcdrain(port);
}
