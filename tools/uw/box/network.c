#include "tools/uw/box/network.h"

#include "tools/uw/box/messages.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { ROOM = 512, ONE_ADDRESS = 32, CREATE = NLM_F_CREATE | NLM_F_EXCL };

// See rtnetlink(7). What is put into one is never more than fits.
struct Message {
    struct nlmsghdr header;
    char rest[ROOM];
};

static void* put(struct Message* message, const void* data, size_t size) {
    void* place = (char*)message + message->header.nlmsg_len;
    memcpy(place, data, size);
    message->header.nlmsg_len += NLMSG_ALIGN(size);
    return place;
}

static struct Message begin(uint16_t type, uint16_t flags, const void* body, size_t size) {
    struct Message message = {{NLMSG_HDRLEN, type, flags | NLM_F_REQUEST | NLM_F_ACK, 0, 0}, ""};
    put(&message, body, size);
    return message;
}

static struct rtattr* attribute(struct Message* message, uint16_t type, const void* data,
                                size_t size) {
    struct rtattr* header = put(message, &(struct rtattr){RTA_LENGTH(size), type}, sizeof *header);
    put(message, data, size);
    return header;
}

// What has been put since belongs to that attribute.
static void enclose(const struct Message* message, struct rtattr* outer) {
    outer->rta_len = (const char*)message + message->header.nlmsg_len - (const char*)outer;
}

static int request(int routing, const struct Message* message) {
    struct Message answer;
    struct nlmsgerr outcome;
    if (send(routing, message, message->header.nlmsg_len, 0) < 0 ||
        recv(routing, &answer, sizeof answer, 0) < 0) {
        return -1;
    }
    memcpy(&outcome, answer.rest, sizeof outcome);
    errno = -outcome.error;
    return outcome.error;
}

int open_routing(void) {
    return must(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "reach the network");
}

static struct Message about_link(uint16_t type, uint16_t flags, const char* name) {
    const struct ifinfomsg up = {.ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct Message message = begin(type, flags, &up, sizeof up);
    attribute(&message, IFLA_IFNAME, name, strlen(name) + 1);
    return message;
}

static void lay_cable(int outside, const char* name) {
    const int inside = must(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "find the network");
    struct Message message = about_link(RTM_NEWLINK, CREATE, name);
    struct rtattr* link = attribute(&message, IFLA_LINKINFO, "", 0);
    attribute(&message, IFLA_INFO_KIND, "veth", sizeof "veth");
    struct rtattr* data = attribute(&message, IFLA_INFO_DATA, "", 0);
    struct rtattr* peer =
        attribute(&message, VETH_INFO_PEER, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
    attribute(&message, IFLA_IFNAME, "eth0", sizeof "eth0");
    attribute(&message, IFLA_NET_NS_FD, &inside, sizeof inside);
    enclose(&message, peer);
    enclose(&message, data);
    enclose(&message, link);

    int outcome = request(outside, &message);
    if (outcome == -EEXIST) { // The kernel has yet to clear the last start's away.
        const struct Message removal = about_link(RTM_DELLINK, 0, name);
        request(outside, &removal);
        outcome = request(outside, &message);
    }
    must(outcome, "make a veth device (--address none needs none)");
    close(inside);
}

static void raise_link(int routing, const char* name) {
    const struct Message message = about_link(RTM_NEWLINK, 0, name);
    must(request(routing, &message), "raise %s", name);
}

static void give_address(int routing, const char* name, uint32_t own, uint32_t peer) {
    struct ifreq link = {0};
    snprintf(link.ifr_name, sizeof link.ifr_name, "%s", name);
    must(ioctl(routing, SIOCGIFINDEX, &link), "find %s", name);
    const struct ifaddrmsg body = {AF_INET, ONE_ADDRESS, 0, RT_SCOPE_UNIVERSE, link.ifr_ifindex};
    struct Message message = begin(RTM_NEWADDR, CREATE, &body, sizeof body);
    attribute(&message, IFA_LOCAL, &(uint32_t){htonl(own)}, sizeof own);
    attribute(&message, IFA_ADDRESS, &(uint32_t){htonl(peer)}, sizeof peer);
    must(request(routing, &message), "give %s its address", name);
}

static void route_outside(int routing) {
    const struct rtmsg body = {.rtm_family = AF_INET,
                               .rtm_table = RT_TABLE_MAIN,
                               .rtm_protocol = RTPROT_STATIC,
                               .rtm_type = RTN_UNICAST};
    struct Message message = begin(RTM_NEWROUTE, CREATE, &body, sizeof body);
    attribute(&message, RTA_GATEWAY, &(uint32_t){htonl(HOST_ADDRESS)}, sizeof(uint32_t));
    must(request(routing, &message), "add the route");
}

void connect_network(int outside, uint32_t address) {
    const int inside = open_routing();
    raise_link(inside, "lo");
    if (address != 0) {
        const char* cable = text("box%08x", address);
        lay_cable(outside, cable);
        raise_link(inside, "eth0");
        give_address(outside, cable, HOST_ADDRESS, address);
        give_address(inside, "eth0", address, HOST_ADDRESS);
        route_outside(inside);
    }
    close(inside);
}
