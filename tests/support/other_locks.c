/* Preloaded, this gives the answers of filesystems that cannot be mounted here. $LOCKS says which.
 *
 * ceph     negates the pid of a lock's holder (Linux, fs/ceph/locks.c)
 * lustre   gives -1 for it (ldlm_flock.c, with locks_translate_pid in Linux's fs/locks.c)
 * noflock  fails each lock with ENOSYS (mount.lustre(8))
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is(const char *filesystem) {
    const char *chosen = getenv("LOCKS");
    return chosen && !strcmp(chosen, filesystem);
}

int fcntl64(int descriptor, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    struct flock *lock = va_arg(arguments, struct flock *);
    va_end(arguments);

    int is_a_query = command == F_GETLK || command == F_OFD_GETLK;
    if (is("noflock") && (is_a_query || command == F_SETLK || command == F_OFD_SETLK)) {
        errno = ENOSYS;
        return -1;
    }
    int result = syscall(SYS_fcntl, descriptor, command, lock);
    if (result == 0 && is_a_query && lock->l_type != F_UNLCK) {
        if (is("ceph")) lock->l_pid = -abs(lock->l_pid);
        if (is("lustre")) lock->l_pid = -1;
    }
    return result;
}
