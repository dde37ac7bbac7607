#include "hv/net/stack/channel.h"

#include "hv/net/stack/common.h"

#include <lwip/tcp.h>
#include <mbedtls/memory_buffer_alloc.h>
#include <mbedtls/ssl.h>
#include <string.h>

enum { TLS_HEAP = 96 << 10, RECORD_OVERHEAD = 64, SEGMENTS_A_RECORD = 6 };

static const char IDENTITY[] = "underwatch";

struct Session {
    struct tcp_pcb* tcp; // Null if there is no caller.
    bool has_ended;
    bool has_news;
    mbedtls_ssl_context tls;
    struct Inbox sealed;
};

static mbedtls_ssl_config config;
static struct Session sessions[2];
static struct Session* host = &sessions[0];
static struct Session* caller = &sessions[1];
static struct Inbox orders;

static int fill_at_random(void* unused, unsigned char* out, size_t size) {
    (void)unused;
    for (size_t at = 0; at < size; ++at) {
        out[at] = random_number();
    }
    return 0;
}

static int put_sealed(void* owner, const unsigned char* bytes, size_t size) {
    struct Session* session = owner;
    return tcp_write(session->tcp, bytes, size, TCP_WRITE_FLAG_COPY) == ERR_OK
               ? (int)size
               : MBEDTLS_ERR_SSL_ALLOC_FAILED;
}

static int take_sealed(void* owner, unsigned char* out, size_t size) {
    struct Session* session = owner;
    size = LWIP_MIN(size, session->sealed.used);
    inbox_peek(&session->sealed, 0, out, size);
    inbox_drop(&session->sealed, size);
    tcp_recved(session->tcp, size);
    return size != 0 || session->has_ended ? (int)size : MBEDTLS_ERR_SSL_WANT_READ;
}

static void hang_up(struct Session* session) {
    if (session->tcp != NULL) {
        tcp_output(session->tcp); // An alert says why.
        tcp_abort(session->tcp);
    }
}

// Mere noise, such as a port scanner makes, is not worth a person's time.
static void fail(struct Session* session, int error) {
    if (error == MBEDTLS_ERR_SSL_INVALID_MAC || error == MBEDTLS_ERR_SSL_UNKNOWN_IDENTITY) {
        ++mailbox->link.refusals;
        mailbox->link.refused = number_of(&session->tcp->remote_ip);
    }
    hang_up(session);
}

static void on_error(void* owner, err_t error) {
    (void)error;
    ((struct Session*)owner)->tcp = NULL;
}

static err_t on_data(void* owner, struct tcp_pcb* tcp, struct pbuf* data, err_t error) {
    (void)tcp, (void)error;
    struct Session* session = owner;
    session->has_news = true;
    session->has_ended = data == NULL;
    if (data != NULL) {
        inbox_put_chain(&session->sealed, data);
        pbuf_free(data);
    }
    return ERR_OK;
}

static err_t on_caller(void* unused, struct tcp_pcb* tcp, err_t error) {
    (void)unused;
    if (error != ERR_OK) {
        return error;
    }
    hang_up(caller);
    if (mbedtls_ssl_session_reset(&caller->tls) != 0) {
        return ERR_MEM;
    }
    caller->tcp = tcp;
    caller->has_ended = false;
    caller->sealed.used = 0;
    tcp_arg(tcp, caller);
    tcp_recv(tcp, on_data);
    tcp_err(tcp, on_error);
    tcp_nagle_disable(tcp);
    return ERR_OK;
}

void channel_start(uint16_t port, const uint8_t* key, uint32_t key_size) {
    static uint8_t heap[TLS_HEAP];
    mbedtls_memory_buffer_alloc_init(heap, sizeof heap);
    mbedtls_ssl_config_init(&config);
    int error = mbedtls_ssl_config_defaults(
        &config, MBEDTLS_SSL_IS_SERVER, MBEDTLS_SSL_TRANSPORT_STREAM, MBEDTLS_SSL_PRESET_DEFAULT);
    mbedtls_ssl_conf_rng(&config, fill_at_random, NULL);
    error |=
        mbedtls_ssl_conf_psk(&config, key, key_size, (const uint8_t*)IDENTITY, sizeof IDENTITY - 1);
    for (size_t index = 0; index < LWIP_ARRAYSIZE(sessions); ++index) {
        struct Session* session = &sessions[index];
        mbedtls_ssl_init(&session->tls);
        error |= mbedtls_ssl_setup(&session->tls, &config);
        mbedtls_ssl_set_bio(&session->tls, session, put_sealed, take_sealed, NULL);
    }
    struct tcp_pcb* listener = tcp_new();
    error |= tcp_bind(listener, IP_ADDR_ANY, port);
    LWIP_ASSERT("there is memory for all", error == 0);
    tcp_accept(tcp_listen(listener), on_caller);
}

static void shake_hands(void) {
    const int outcome = mbedtls_ssl_handshake(&caller->tls);
    caller->has_news = false;
    tcp_output(caller->tcp);
    if (outcome == 0) {
        struct Session* last = host;
        hang_up(last);
        host = caller;
        caller = last;
        host->has_news = true;
        orders.used = 0;
        tcp_setprio(host->tcp, TCP_PRIO_MAX); // No flood of callers takes its place.
    } else if (outcome != MBEDTLS_ERR_SSL_WANT_READ) {
        fail(caller, outcome);
    }
}

static void take_orders(void) {
    uint8_t bytes[1024];
    while (host->has_news && host->tcp != NULL && sizeof bytes <= INBOX_SIZE - orders.used) {
        const int size = mbedtls_ssl_read(&host->tls, bytes, sizeof bytes);
        host->has_news = size > 0;
        if (size > 0) {
            inbox_put(&orders, bytes, size);
        } else if (size != MBEDTLS_ERR_SSL_WANT_READ) {
            fail(host, size);
        }
    }
}

void channel_poll(void) {
    if (caller->has_news && caller->tcp != NULL) {
        shake_hands();
    }
    if (host->has_news) {
        take_orders();
    }
    const struct tcp_pcb* tcp = host->tcp;
    const bool has_room = tcp != NULL &&
                          tcp_sndbuf(tcp) >= MBEDTLS_SSL_OUT_CONTENT_LEN + RECORD_OVERHEAD &&
                          tcp_sndqueuelen(tcp) + SEGMENTS_A_RECORD <= TCP_SND_QUEUELEN;
    mailbox->link.has_host = tcp != NULL;
    mailbox->link.room = has_room ? MBEDTLS_SSL_OUT_CONTENT_LEN : 0;
    mailbox->link.unacknowledged = tcp != NULL ? TCP_SND_BUF - tcp_sndbuf(tcp) : 0;
}

void channel_send(const uint8_t* bytes, uint32_t size) {
    if (host->tcp == NULL) {
        return;
    }
    if (mbedtls_ssl_write(&host->tls, bytes, size) == (int)size) {
        tcp_output(host->tcp);
    } else {
        hang_up(host);
    }
}

uint32_t channel_receive(uint8_t* out, uint32_t size) {
    size = LWIP_MIN(size, orders.used);
    inbox_peek(&orders, 0, out, size);
    inbox_drop(&orders, size);
    return size;
}
