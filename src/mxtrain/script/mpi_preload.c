/* Preloaded into Open MPI's processes, to change behaviour that it has no settings for. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static int is_open_mpi(void *code) {
    Dl_info library;
    if (!dladdr(code, &library) || !library.dli_fname) return 0;
    const char *file = basename(library.dli_fname);
    return !strncmp(file, "mca_", 4) || !strncmp(file, "libmpi", 6) || !strncmp(file, "libopen-", 8);
}

/* Open MPI listens on every interface, whichever it was told to use. Other callers are left alone. */
int bind(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t length) {
    int (*real)(int, const void *, socklen_t) = dlsym(RTLD_NEXT, "bind");
    const struct sockaddr_in *asked = address.__sockaddr_in__;
    const char *own = getenv("MXTRAIN_MPI_ADDRESS");
    if (!own || !is_open_mpi(__builtin_return_address(0)) || asked->sin_family != AF_INET ||
        asked->sin_addr.s_addr != htonl(INADDR_ANY))
        return real(descriptor, asked, length);
    struct sockaddr_in narrowed = *asked;
    inet_pton(AF_INET, own, &narrowed.sin_addr);
    return real(descriptor, &narrowed, sizeof narrowed);
}

/* Open MPI also listens on IPv6, unless the kernel appears not to support it. */
int socket(int family, int type, int protocol) {
    int (*real)(int, int, int) = dlsym(RTLD_NEXT, "socket");
    if (family != AF_INET6 || !is_open_mpi(__builtin_return_address(0)))
        return real(family, type, protocol);
    errno = EAFNOSUPPORT;
    return -1;
}

/* Open MPI and NCCL identify hosts by this name, and a container's may differ from the job's. */
int gethostname(char *name, size_t length) {
    int (*real)(char *, size_t) = dlsym(RTLD_NEXT, "gethostname");
    const char *own = getenv("MXTRAIN_MPI_HOST");
    if (!own) return real(name, length);
    snprintf(name, length, "%s", own);
    return 0;
}
