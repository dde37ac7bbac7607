#include "hv/net/stack/sockets.h"

#include "hv/net/stack/common.h"

#include <lwip/stats.h>
#include <lwip/tcp.h>
#include <lwip/udp.h>
#include <string.h>

enum { MOST_BACKLOG = 16, LEFT_FOR_LINK = 128 << 10, SEGMENTS_LEFT_FOR_LINK = 256 };

enum Phase { UNUSED, DATAGRAMS, FRESH, LISTENING, CONNECTING, CONNECTED, BROKEN };

struct Socket {
    struct tcp_pcb* tcp; // Null once both sides are done.
    struct udp_pcb* udp;
    enum Phase phase;
    int32_t error;
    bool has_ended; // No more comes in.
    bool is_shut;   // No more goes out.
    uint32_t backlog;
    struct Socket* listener; // Until it has been accepted.
    uint64_t arrival;
    struct Inbox inbox;
};

// In an inbox, this precedes each datagram.
struct Envelope {
    struct UwEndpoint sender;
    uint32_t size;
};

static struct Socket sockets[UW_SOCKETS];

static struct UwSocketState* state_of(const struct Socket* socket) {
    return &mailbox->sockets[socket - sockets];
}

static int32_t failure(int error) {
    switch (error) {
    case ERR_OK:
        return 0;
    case ERR_USE:
        return -UW_EADDRINUSE;
    case ERR_RTE:
        return -UW_ENETUNREACH;
    case ERR_MEM:
    case ERR_BUF:
        return -UW_ENOBUFS;
    default:
        return -UW_EINVAL;
    }
}

static uint32_t count_pending(const struct Socket* listener, struct Socket** oldest) {
    uint32_t count = 0;
    for (struct Socket* each = sockets; each != sockets + UW_SOCKETS; ++each) {
        if (each->listener == listener && (count++ == 0 || each->arrival < (*oldest)->arrival)) {
            *oldest = each;
        }
    }
    return count;
}

static uint32_t room_in(const struct Socket* socket) {
    const bool is_tight =
        lwip_stats.mem.used > MEM_SIZE - LEFT_FOR_LINK ||
        lwip_stats.memp[MEMP_TCP_SEG]->used > MEMP_NUM_TCP_SEG - SEGMENTS_LEFT_FOR_LINK ||
        tcp_sndqueuelen(socket->tcp) + UW_MAILBOX_DATA / TCP_MSS + 2 > TCP_SND_QUEUELEN;
    return is_tight || tcp_sndbuf(socket->tcp) < TCP_MSS ? 0 : tcp_sndbuf(socket->tcp);
}

static uint32_t readiness_of(const struct Socket* socket) {
    struct Socket* oldest = NULL;
    const uint32_t readable = socket->inbox.used != 0 ? UW_READABLE : 0;
    switch (socket->phase) {
    case DATAGRAMS:
        return readable | UW_WRITABLE;
    case LISTENING:
        return count_pending(socket, &oldest) != 0 ? UW_READABLE : 0;
    case CONNECTING:
        return 0;
    case CONNECTED:
        return readable | (socket->has_ended ? UW_READABLE | UW_PEER_DONE : 0) |
               (socket->is_shut || room_in(socket) != 0 ? UW_WRITABLE : 0) |
               (socket->has_ended && socket->is_shut ? UW_HUNG_UP : 0);
    case BROKEN:
        return UW_READABLE | UW_WRITABLE | UW_PEER_DONE | UW_HUNG_UP |
               (socket->error != 0 ? UW_FAILED : 0);
    default:
        return UW_WRITABLE | UW_HUNG_UP;
    }
}

static void describe(const struct Socket* socket) {
    struct UwSocketState* state = state_of(socket);
    state->readiness = readiness_of(socket);
    state->waiting = socket->inbox.used;
    if (socket->udp != NULL) {
        state->own =
            (struct UwEndpoint){number_of(&socket->udp->local_ip), socket->udp->local_port};
        if (state->waiting != 0) {
            inbox_peek(&socket->inbox, offsetof(struct Envelope, size), &state->waiting,
                       sizeof state->waiting);
        }
    } else if (socket->tcp != NULL) {
        state->own =
            (struct UwEndpoint){number_of(&socket->tcp->local_ip), socket->tcp->local_port};
    }
}

static void stir(const struct Socket* socket) {
    describe(socket);
    mailbox->stirred |= 1ULL << (socket - sockets);
}

static struct Socket* make(enum Phase phase) {
    for (struct Socket* each = sockets; each != sockets + UW_SOCKETS; ++each) {
        if (each->phase == UNUSED) {
            memset(each, 0, offsetof(struct Socket, inbox.bytes));
            *state_of(each) = (struct UwSocketState){0};
            each->phase = phase;
            return each;
        }
    }
    return NULL;
}

// lwIP goes on with what is still to be sent, and frees the rest in its own time.
static void let_go(struct Socket* socket, bool resets) {
    struct tcp_pcb* tcp = socket->tcp;
    socket->tcp = NULL;
    if (tcp != NULL && tcp->state != LISTEN) {
        tcp_recv(tcp, NULL);
        tcp_sent(tcp, NULL);
        tcp_poll(tcp, NULL, 0);
        tcp_err(tcp, NULL);
    }
    if (tcp != NULL && ((resets && tcp->state != LISTEN) || tcp_close(tcp) != ERR_OK)) {
        tcp_abort(tcp);
    }
}

static err_t on_data(void* owner, struct tcp_pcb* tcp, struct pbuf* data, err_t error) {
    (void)error;
    struct Socket* socket = owner;
    if (data != NULL) {
        inbox_put_chain(&socket->inbox, data);
        pbuf_free(data);
    } else {
        socket->has_ended = true;
    }
    if (data == NULL && socket->is_shut && tcp->state != CLOSE_WAIT) {
        let_go(socket, false);
    }
    stir(socket);
    return ERR_OK;
}

static err_t on_room(void* owner, struct tcp_pcb* tcp) {
    (void)tcp;
    if (readiness_of(owner) != state_of(owner)->readiness) {
        stir(owner);
    }
    return ERR_OK;
}

static err_t on_sent(void* owner, struct tcp_pcb* tcp, uint16_t size) {
    (void)size;
    return on_room(owner, tcp);
}

static void on_error(void* owner, err_t error) {
    struct Socket* socket = owner;
    socket->error = error == ERR_CLSD             ? 0
                    : error != ERR_RST            ? UW_ETIMEDOUT
                    : socket->phase == CONNECTING ? UW_ECONNREFUSED
                                                  : UW_ECONNRESET;
    socket->tcp = NULL;
    socket->phase = BROKEN;
    stir(socket);
}

static void adopt(struct Socket* socket, struct tcp_pcb* tcp) {
    socket->tcp = tcp;
    tcp_arg(tcp, socket);
    tcp_recv(tcp, on_data);
    tcp_sent(tcp, on_sent);
    tcp_poll(tcp, on_room, 1);
    tcp_err(tcp, on_error);
    tcp_nagle_disable(tcp);
    ip_set_option(tcp, SOF_REUSEADDR);
}

static err_t on_connected(void* owner, struct tcp_pcb* tcp, err_t error) {
    (void)error;
    struct Socket* socket = owner;
    socket->phase = CONNECTED;
    state_of(socket)->peer = (struct UwEndpoint){number_of(&tcp->remote_ip), tcp->remote_port};
    stir(socket);
    return ERR_OK;
}

static err_t on_caller(void* owner, struct tcp_pcb* tcp, err_t error) {
    static uint64_t arrivals;
    struct Socket* listener = owner;
    struct Socket* socket = NULL;
    const bool is_welcome =
        error == ERR_OK && count_pending(listener, &socket) <= listener->backlog;
    socket = is_welcome ? make(CONNECTED) : NULL;
    if (socket == NULL) {
        return ERR_MEM;
    }
    socket->listener = listener;
    socket->arrival = ++arrivals;
    adopt(socket, tcp);
    stir(listener);
    return on_connected(socket, tcp, ERR_OK);
}

static void on_datagram(void* owner, struct udp_pcb* udp, struct pbuf* data, const ip_addr_t* from,
                        uint16_t port) {
    (void)udp;
    struct Socket* socket = owner;
    const struct Envelope envelope = {{number_of(from), port}, data->tot_len};
    if (sizeof envelope + envelope.size <= INBOX_SIZE - socket->inbox.used) {
        inbox_put(&socket->inbox, &envelope, sizeof envelope);
        inbox_put_chain(&socket->inbox, data);
        stir(socket);
    }
    pbuf_free(data);
}

static int32_t open_socket(bool is_stream) {
    struct Socket* socket = make(is_stream ? FRESH : DATAGRAMS);
    struct tcp_pcb* tcp = socket != NULL && is_stream ? tcp_new() : NULL;
    struct udp_pcb* udp = socket != NULL && !is_stream ? udp_new() : NULL;
    if (tcp != NULL) {
        adopt(socket, tcp);
    } else if (udp != NULL) {
        socket->udp = udp;
        udp_recv(udp, on_datagram, socket);
    } else if (socket != NULL) {
        socket->phase = UNUSED;
    }
    if (socket == NULL || socket->phase == UNUSED) {
        return -UW_ENOBUFS;
    }
    describe(socket);
    return (int32_t)(socket - sockets);
}

// lwIP would put a stream that is bound twice into its list twice, and then never leave that.
static int32_t bind_to(struct Socket* socket, const ip_addr_t* address, uint16_t port) {
    if (socket->udp != NULL) {
        return failure(udp_bind(socket->udp, address, port));
    }
    const bool is_unbound = socket->phase == FRESH && socket->tcp->local_port == 0;
    return is_unbound ? failure(tcp_bind(socket->tcp, address, port)) : -UW_EINVAL;
}

static int32_t listen_on(struct Socket* socket) {
    err_t error = socket->phase == FRESH || socket->phase == LISTENING ? ERR_OK : ERR_ARG;
    struct tcp_pcb* tcp = socket->phase == FRESH
                              ? tcp_listen_with_backlog_and_err(socket->tcp, MOST_BACKLOG, &error)
                              : NULL;
    if (tcp != NULL) {
        socket->tcp = tcp;
        socket->phase = LISTENING;
        tcp_accept(tcp, on_caller);
    }
    socket->backlog = LWIP_MIN(mailbox->size, MOST_BACKLOG);
    return failure(error);
}

static int32_t accept_from(struct Socket* listener) {
    struct Socket* oldest = NULL;
    if (count_pending(listener, &oldest) == 0) {
        return listener->phase == LISTENING ? -UW_EAGAIN : -UW_EINVAL;
    }
    oldest->listener = NULL;
    return (int32_t)(oldest - sockets);
}

static int32_t connect_to(struct Socket* socket, const ip_addr_t* address, uint16_t port) {
    if (socket->udp != NULL) {
        state_of(socket)->peer = mailbox->endpoint;
        if (port == 0) {
            udp_disconnect(socket->udp);
        }
        return port == 0 ? 0 : failure(udp_connect(socket->udp, address, port));
    }
    const int error =
        socket->phase == FRESH ? tcp_connect(socket->tcp, address, port, on_connected) : ERR_ARG;
    socket->phase = error == ERR_OK ? CONNECTING : socket->phase;
    return failure(error);
}

static int32_t take_error(struct Socket* socket, int32_t otherwise) {
    const int32_t error = socket->error;
    socket->error = 0;
    return error != 0 ? -error : otherwise;
}

static int32_t send_datagram(struct Socket* socket, const ip_addr_t* address, uint16_t port) {
    struct pbuf* data = pbuf_alloc(PBUF_TRANSPORT, mailbox->size, PBUF_RAM);
    if (data == NULL) {
        return -UW_ENOBUFS;
    }
    memcpy(data->payload, mailbox->data, mailbox->size);
    const err_t error = udp_sendto(socket->udp, data, address, port);
    pbuf_free(data);
    return error == ERR_OK ? (int32_t)mailbox->size : failure(error);
}

static int32_t send_bytes(struct Socket* socket) {
    if (socket->phase != CONNECTED || socket->is_shut) {
        return socket->phase == CONNECTING ? -UW_EAGAIN : take_error(socket, -UW_EPIPE);
    }
    const uint32_t size = LWIP_MIN(mailbox->size, room_in(socket));
    if (size == 0 || tcp_write(socket->tcp, mailbox->data, size, TCP_WRITE_FLAG_COPY) != ERR_OK) {
        return mailbox->size == 0 ? 0 : -UW_EAGAIN;
    }
    tcp_output(socket->tcp);
    return (int32_t)size;
}

static int32_t receive(struct Socket* socket, bool only_peeks) {
    if (socket->inbox.used == 0) {
        return socket->phase == FRESH || socket->phase == LISTENING ? -UW_ENOTCONN
               : socket->has_ended || socket->phase == BROKEN       ? take_error(socket, 0)
                                                                    : -UW_EAGAIN;
    }
    struct Envelope envelope = {.size = LWIP_MIN(mailbox->size, socket->inbox.used)};
    const uint32_t skip = socket->udp != NULL ? sizeof envelope : 0;
    inbox_peek(&socket->inbox, 0, &envelope, skip);
    inbox_peek(&socket->inbox, skip, mailbox->data, LWIP_MIN(mailbox->size, envelope.size));
    mailbox->endpoint = envelope.sender;
    if (!only_peeks) {
        inbox_drop(&socket->inbox, skip + envelope.size);
    }
    if (!only_peeks && socket->tcp != NULL) {
        tcp_recved(socket->tcp, envelope.size);
    }
    return (int32_t)envelope.size;
}

static int32_t shut(struct Socket* socket, uint32_t sides) {
    if (socket->phase != CONNECTED) {
        return -UW_ENOTCONN;
    }
    if ((sides & UW_SHUT_WRITING) != 0 && !socket->is_shut) {
        socket->is_shut = true;
        const bool is_last = socket->tcp->state == CLOSE_WAIT;
        tcp_shutdown(socket->tcp, false, true);
        if (is_last) {
            let_go(socket, false);
        }
    }
    socket->has_ended |= (sides & UW_SHUT_READING) != 0;
    stir(socket);
    return 0;
}

static void close_one(struct Socket* socket, bool resets) {
    let_go(socket, resets);
    if (socket->udp != NULL) {
        udp_remove(socket->udp);
    }
    memset(socket, 0, offsetof(struct Socket, inbox.bytes));
}

static int32_t carry_out(struct Socket* socket) {
    const ip_addr_t address = address_from(mailbox->endpoint.address);
    const uint16_t port = mailbox->endpoint.port;
    switch (mailbox->call) {
    case UW_BIND:
        return bind_to(socket, &address, port);
    case UW_LISTEN:
        return listen_on(socket);
    case UW_ACCEPT:
        return accept_from(socket);
    case UW_CONNECT:
        return connect_to(socket, &address, port);
    case UW_SEND:
        return socket->udp != NULL ? send_datagram(socket, &address, port) : send_bytes(socket);
    case UW_RECEIVE:
        return receive(socket, mailbox->flag);
    case UW_SHUT:
        return shut(socket, mailbox->size);
    case UW_TAKE_ERROR:
        return take_error(socket, 0);
    default:
        for (struct Socket* pending = NULL; count_pending(socket, &pending) != 0;) {
            close_one(pending, true);
        }
        close_one(socket, mailbox->flag);
        return 0;
    }
}

int32_t sockets_take_call(void) {
    if (mailbox->call == UW_OPEN) {
        return open_socket(mailbox->flag);
    }
    if (mailbox->socket >= UW_SOCKETS || sockets[mailbox->socket].phase == UNUSED) {
        return -UW_ECONNRESET;
    }
    const int32_t result = carry_out(&sockets[mailbox->socket]);
    describe(&sockets[mailbox->socket]);
    return result;
}
