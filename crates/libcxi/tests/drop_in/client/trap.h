/* The trap behind a counting event's doorbell, and the program's own faults beside it. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>

enum { HANDLED = 40, HANDLED_TWICE, WRONGLY_MASKED };

/* Each form adds another bit, and a wrong length would derail those that follow it. */
static void store_in_every_form(volatile uint64_t *doorbell) {
#ifdef __x86_64__
    __asm__ volatile("movq $1, (%0)\n"
                     "mov $2, %%esi; mov %%rsi, (%0)\n"
                     "mov $4, %%r15d; movnti %%r15, (%0)\n"
                     "mov $8, %%r8d; xchg %%r8, (%0); mov %%r8, (%0)\n"
                     "mov $16, %%esi; movq %%rsi, %%xmm9; movq %%xmm9, (%0)\n"
                     "mov $32, %%esi; .byte 0x2e, 0x2e; mov %%rsi, (%0)\n"
                     :
                     : "D"(doorbell)
                     : "rsi", "r8", "r15", "xmm9", "memory");
#endif
}

static void leave(int signal) {
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    bool is_as_asked = sigismember(&mask, signal) && sigismember(&mask, SIGUSR1) &&
                       sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGTERM);
    _exit(is_as_asked ? HANDLED : WRONGLY_MASKED);
}

/* As a crash reporter does, it counts on the second fault to end the process. */
static void report_once(int signal) {
    static volatile sig_atomic_t calls;
    if (calls++)
        _exit(HANDLED_TWICE);
}

static void fault(void) {
    sigset_t blocked;
    MUST(sigemptyset(&blocked));
    MUST(sigaddset(&blocked, SIGUSR2));
    MUST(sigprocmask(SIG_SETMASK, &blocked, NULL));
    *(volatile uint64_t *)pages(4096, PROT_READ) = 1;
}

/* Stands in for a thread that faults just as the library's handler has been installed. */
static bool faults_at_once;

int sigaction(int signal, const struct sigaction *action, struct sigaction *earlier) {
    __typeof__(sigaction) *real = dlsym(RTLD_NEXT, "sigaction");
    int result = real(signal, action, earlier);
    if (faults_at_once && signal == SIGSEGV && action && action->sa_flags & SA_SIGINFO)
        fault();
    return result;
}

/* The handler blocks SIGUSR1, and the thread that faults has blocked SIGUSR2. */
static int outcome_of_fault(void (*handler)(int), int flags) {
    pid_t child = fork();
    if (child == 0) {
        struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
        struct node own;
        alarm(60);
        MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
        MUST(sigaddset(&action.sa_mask, SIGUSR1));
        MUST(sigaction(SIGSEGV, &action, NULL));
        open_node(&own);
        fault();
        _exit(0);
    }
    return outcome_of(child);
}

/* A fault of the program's own still ends it, or goes to the handler that it had. */
static void faults(void) {
    EXPECT(WTERMSIG(outcome_of_fault(SIG_DFL, 0)), SIGSEGV);
    EXPECT(WTERMSIG(outcome_of_fault(report_once, SA_RESETHAND)), SIGSEGV);
    EXPECT(WEXITSTATUS(outcome_of_fault(leave, 0)), HANDLED);
    faults_at_once = true;
    EXPECT(WEXITSTATUS(outcome_of_fault(leave, 0)), HANDLED);
}
