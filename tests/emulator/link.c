#include "link.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#ifdef EMULATE_CUDA
#define RUNTIME "cuda"
#else
#define RUNTIME "hip"
#endif

#define RESET_MARK '!' /* starts the one message that comes unasked */
#define CARDS_PREFIX "cards "

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int fd; /* 0 until connected */
static char cards[32]; /* the prefix, then a digit for each ordinal */

static void reset_in_child(void)
{
    if (fd)
        close(fd);
    fd = 0;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

void link_abort(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    abort();
}

static void die_if_reset(const char *message)
{
    if (*message != RESET_MARK)
        return;
    fprintf(stderr, "HW Exception by GPU node-%s (Agent handle: 0x0) reason :GPU Hang\n",
            message + 1);
    link_abort();
}

void link_notice_reset(void)
{
    char message[8] = "";

    if (fd && recv(fd, message, sizeof message - 1, MSG_PEEK | MSG_DONTWAIT) > 0)
        die_if_reset(message);
}

static void connect_once(void)
{
    const char *path = getenv("EMULATED_GPU_SOCKET");
    struct sockaddr_un name = {.sun_family = AF_UNIX};

    if (fd || !path)
        return;
    snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&name, sizeof name) < 0) {
        close(fd);
        fd = 0;
    }
}

static bool exchange(const char *request, char *answer, size_t answer_size)
{
    ssize_t got = 0;

    pthread_mutex_lock(&lock);
    connect_once();
    if (fd && send(fd, request, strlen(request), MSG_NOSIGNAL) > 0)
        while ((got = recv(fd, answer, answer_size - 1, 0)) < 0 && errno == EINTR)
            continue;
    pthread_mutex_unlock(&lock);
    answer[got > 0 ? got : 0] = '\0';
    die_if_reset(answer);
    return got > 0 && strcmp(answer, "0") != 0;
}

bool link_ask(const char *verb, int card, size_t size, char *answer, size_t answer_size)
{
    char request[128];

    snprintf(request, sizeof request, "%s %d %zu", verb, card, size);
    return card >= 0 && exchange(request, answer, answer_size);
}

bool link_describe(int card, struct description *description)
{
    char answer[256];
    char *at = answer;

    if (!link_ask("describe", card, 0, answer, sizeof answer))
        return false;
    *description = (struct description){0};
    description->total = strtoull(at, &at, 10);
    description->used = strtoull(at, &at, 10);
    description->context = strtoull(at, &at, 10);
    description->readable = strtoull(at, &at, 10);
    return sscanf(at, "%31s %31s %95[^\n]", description->address, description->uuid,
                  description->model) >= 2;
}

static void enumerate(void)
{
    static const char *const names[] = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                        "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"};
    char request[4096] = "enumerate " RUNTIME;

    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = getenv(names[i]);
        size_t length = strlen(request);

        if (value)
            snprintf(request + length, sizeof request - length, "\n%s=%.900s", names[i], value);
    }
    exchange(request, cards, sizeof cards);
}

int link_card(int device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *digits = cards + strlen(CARDS_PREFIX);

    link_notice_reset();
    pthread_once(&once, enumerate);
    return device >= 0 && device < DEVICES_MAX && digits[device] ? digits[device] - '0' : -1;
}
