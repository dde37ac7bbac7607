// The network stack: lwIP, Mbed TLS and the card's driver. The hypervisor enters it for each call,
// and starts it anew after any fault.
#include "hv/net/stack/channel.h"
#include "hv/net/stack/common.h"
#include "hv/net/stack/e1000.h"
#include "hv/net/stack/sockets.h"

#include <lwip/dhcp.h>
#include <lwip/init.h>
#include <lwip/sys.h>
#include <lwip/timeouts.h>
#include <netif/ethernet.h>
#include <string.h>

static struct netif card;

uint32_t sys_now(void) {
    return mailbox->milliseconds;
}

static void start(void) {
    struct UwStackStart given;
    memcpy(&given, mailbox->data, sizeof given);
    const UwNetwork* settings = &given.settings;
    const ip_addr_t address = address_from(settings->address);
    const ip_addr_t mask = address_from(settings->mask);
    const ip_addr_t gateway = address_from(settings->gateway);
    lwip_init();
    e1000_set_dma_address(given.dma_address);
    netif_add(&card, &address, &mask, &gateway, NULL, e1000_start, ethernet_input);
    netif_set_default(&card);
    netif_set_up(&card);
    if (settings->address == 0) {
        dhcp_start(&card);
    }
    if (settings->link_port != 0) {
        channel_start(settings->link_port, settings->key, sizeof settings->key);
    }
}

static int32_t carry_out(void) {
    switch (mailbox->call) {
    case UW_START:
        start();
        return 0;
    case UW_POLL:
        return 0;
    case UW_LINK_SEND:
        channel_send(mailbox->data, mailbox->size);
        return 0;
    case UW_LINK_RECEIVE:
        return (int32_t)channel_receive(mailbox->data, mailbox->size);
    case UW_FAULT: {
        volatile uint8_t* target = NULL;
        memcpy((void*)&target, mailbox->data, sizeof target);
        *target = 0;
        return 0;
    }
    default:
        return sockets_take_call();
    }
}

void answer_call(void) {
    mailbox->stirred = 0;
    mailbox->result = carry_out();
    mailbox->frames = e1000_poll(&card);
    sys_check_timeouts();
    channel_poll();
    mailbox->address = number_of(netif_ip_addr4(&card));
}
