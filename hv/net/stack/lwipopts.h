// The parts of lwIP that the stack contains, and their sizes.
#pragma once

#define NO_SYS 1
#define SYS_LIGHTWEIGHT_PROT 0
#define LWIP_NETCONN 0
#define LWIP_SOCKET 0
#define LWIP_SINGLE_NETIF 1
#define LWIP_DHCP 1
#define LWIP_DHCP_DOES_ACD_CHECK 0
#define IP_REASSEMBLY 0
#define IP_FRAG 0
#define ARP_QUEUEING 1
#define ARP_QUEUE_LEN 16
#define SO_REUSE 1
#define LWIP_CHKSUM_ALGORITHM 3

#define TCP_MSS 1460
#define TCP_WND (22 * TCP_MSS)
#define TCP_SND_BUF (32 * TCP_MSS)
#define TCP_SND_QUEUELEN 128
#define TCP_QUEUE_OOSEQ 0
#define LWIP_HOOK_TCP_ISN(...) random_number()

// Nothing keeps a frame that has come in, so few are needed.
#define PBUF_POOL_SIZE 32
#define MEM_ALIGNMENT 8
#define MEM_SIZE 1048576
#define MEMP_NUM_TCP_SEG 2048
#define MEMP_NUM_TCP_PCB 128
#define MEMP_NUM_TCP_PCB_LISTEN 32
#define MEMP_NUM_UDP_PCB 72

// By these, the sockets leave room for the link.
#define LWIP_STATS 1
#define MEM_STATS 1
#define MEMP_STATS 1
