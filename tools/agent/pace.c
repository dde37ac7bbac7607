// A thread of its own has the port. Commands then do not inherit the permission, and it need not be
// asked for again once a guard refuses that.
#include "pace.h"

#include "fatal.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/io.h>

enum { PACE_PORT = 0x8901, PACE_SKIP_IDLE_TIME = 0, PACE_FOLLOW_WALL_CLOCK = 1 };

static sem_t asked;
static sem_t done;
static unsigned char wanted;

static void wait_for(sem_t* semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

static void* keep_pace(void* unused) {
    bool has_port = ioperm(PACE_PORT, 1, 1) == 0;
    for (;;) {
        sem_post(&done);
        wait_for(&asked);
        if (has_port) {
            outb(wanted, PACE_PORT);
        }
    }
    return unused;
}

void pace_start(void) {
    sem_init(&asked, 0, 0);
    sem_init(&done, 0, 0);
    pthread_t thread = 0;
    if (pthread_create(&thread, NULL, keep_pace, NULL) != 0) {
        fatal("start", "a thread");
    }
    wait_for(&done);
}

void pace_set(bool skip_idle_time) {
    wanted = skip_idle_time ? PACE_SKIP_IDLE_TIME : PACE_FOLLOW_WALL_CLOCK;
    sem_post(&asked);
    wait_for(&done);
}
