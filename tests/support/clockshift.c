/* An LD_PRELOAD library that offsets a process's wall clock. The file CLOCKSHIFT_FILE holds the offset in seconds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

static int64_t read_offset_s(void) {
    static volatile int64_t *offset_s;
    if (!offset_s) {
        const int descriptor = open(getenv("CLOCKSHIFT_FILE"), O_RDONLY);
        offset_s = mmap(NULL, sizeof *offset_s, PROT_READ, MAP_SHARED, descriptor, 0);
    }
    return *offset_s;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*original)(clockid_t, struct timespec *);
    if (!original) original = dlsym(RTLD_NEXT, "clock_gettime");
    const int status = original(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += read_offset_s();
    return status;
}

/* Python derives this deadline from the shifted clock, whereas the kernel compares it with the real one. */
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    static int (*original)(sem_t *, const struct timespec *);
    if (!original) original = dlsym(RTLD_NEXT, "sem_timedwait");
    const struct timespec real_deadline = {deadline->tv_sec - read_offset_s(), deadline->tv_nsec};
    return original(semaphore, &real_deadline);
}
