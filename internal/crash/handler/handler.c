// The library that ranks preload under --stacks. See package crash for the model,
// and run `go generate ./internal/crash` after any change here.
//
// Its handler stands in for the default action of the signals below, and for
// nothing else. Programs that ask are told SIG_DFL, since Open MPI, Rust and Java
// act otherwise if they find a handler. Their own handlers run first, and end by
// restoring the default action or raising the signal again, which leads here.
//
// It is linked against no C library, so that one build loads beside any glibc or
// musl. The handler makes bare system calls, since the heap may be damaged, and
// sanitizers and network libraries replace the usual functions.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// By this a test tells that the built files are those of this source.
__attribute__((used)) static const char source_sum[] = SOURCE_SUM;

// SIGQUIT is left out: it is how a user ends a whole job.
static const unsigned long crash_signals = 1ul << SIGSEGV | 1ul << SIGBUS | 1ul << SIGILL | 1ul << SIGFPE |
	1ul << SIGABRT | 1ul << SIGTRAP | 1ul << SIGSYS | 1ul << SIGXCPU | 1ul << SIGXFSZ;

// How long a process puts off its death for a daemon that does not answer.
enum { answer_seconds = 2 };

// The same for a debugger, which the daemon gives less, and then for the copy to go.
enum { debugger_seconds = 30, copy_seconds = 10 };

// Keep this in step with Answer, in notice.go.
enum { answer_die, answer_stay };

// glibc and musl keep this signal for themselves, and let no thread block it.
enum { pause_signal = 33 };

// Keep this in step with readNotice, in notice.go.
struct notice {
	int32_t ticket, signal, pid, parent;
	int32_t copy; // its process id, or minus the errno of fork
	int32_t code; // the signal's si_code
};

static struct sockaddr_un address;
static socklen_t address_size; // 0 if there is no daemon to tell
static int32_t ticket;

// On this the main thread can be handled when its own stack has overflowed.
static char spare_stack[1 << 20];

// A program may have a loader and no C library, as Go's do with -buildmode=pie.
// It must still start, so every import is weak.
#pragma weak __errno_location
#pragma weak getenv
#pragma weak pause
#pragma weak sigaltstack
#pragma weak sigfillset
#pragma weak strlen
#pragma weak strstr
#pragma weak syscall
__asm__(".weak memcpy, memset"); // the pragma misses calls that the compiler makes

// Before glibc 2.34, only programs that load libdl have dlsym. No library in
// the others can wrap these functions, so glibc's second names for them will do.
#pragma weak dlsym
#pragma weak ssignal
#pragma weak gsignal
extern int __sigaction(int, const struct sigaction *, struct sigaction *) __attribute__((weak));

static __typeof__(sigaction) *next_sigaction, *libc_sigaction;
static sighandler_t (*next_signal)(int, sighandler_t);
static int (*next_raise)(int), (*libc_pause)(void);

// resolve is not left to our constructor, since those of other libraries run first.
static void resolve(void)
{
	if (__atomic_load_n(&next_raise, __ATOMIC_ACQUIRE))
		return;
	next_sigaction = dlsym ? dlsym(RTLD_NEXT, "sigaction") : __sigaction;
	libc_sigaction = __sigaction ? __sigaction : next_sigaction;
	next_signal = dlsym ? dlsym(RTLD_NEXT, "signal") : ssignal;
	libc_pause = dlsym ? dlsym(RTLD_NEXT, "pause") : pause; // a program may use that name for its own
	__atomic_store_n(&next_raise, dlsym ? dlsym(RTLD_NEXT, "raise") : gsignal, __ATOMIC_RELEASE);
}

static void await(long fd, short events, struct timespec *limit)
{
	struct pollfd p = {fd, events, 0};
	while (syscall(SYS_ppoll, &p, 1, limit, NULL, 0) < 0 && errno == EINTR) {
	}
}

static void close_all_but(long keep)
{
	if ((keep == 0 || syscall(SYS_close_range, 0, keep - 1, 0) == 0) && syscall(SYS_close_range, keep + 1, ~0u, 0) == 0)
		return;
	struct rlimit files = {0}; // before Linux 5.9
	syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &files);
	for (long fd = 0; fd < (long)files.rlim_cur && fd < 1 << 20; fd++)
		if (fd != keep)
			syscall(SYS_close, fd);
}

// be_copy holds still for a debugger until the daemon hangs up. It keeps no descriptor
// of the rank, and leaves the group to which the job's signals go. It does keep the
// mappings, and with them their files' locks and the program's own file.
static void be_copy(long daemon, struct notice *n)
{
	syscall(SYS_setsid);
	close_all_but(daemon);
	struct ucred peer;
	socklen_t size = sizeof peer;
	if (syscall(SYS_getsockopt, daemon, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0)
		syscall(SYS_prctl, PR_SET_PTRACER, (long)peer.pid, 0, 0, 0); // Yama then admits the daemon's children
	n->copy = syscall(SYS_getpid);
	syscall(SYS_sendto, daemon, n, sizeof *n, MSG_NOSIGNAL, NULL, 0);
	await(daemon, POLLRDHUP, NULL);
	syscall(SYS_exit_group, 0);
}

// pause_others keeps the other threads from working on, or exiting, as if nothing had
// happened. SIGSTOP would show to the parent. Sig is a signal that has our handler.
static void pause_others(int sig, int pid)
{
	struct { // the kernel's, which on amd64 needs the C library's restorer
		int (*handler)(void);
		unsigned long flags, restorer, mask;
	} action;
	if (syscall(SYS_rt_sigaction, sig, NULL, &action, sizeof action.mask) < 0)
		return;
	action.handler = libc_pause; // gdb could not see past one of ours in a core, since this file is gone by then
	action.flags &= ~(unsigned long)SA_RESETHAND;
	action.mask = ~0ul;
	if (syscall(SYS_rt_sigaction, pause_signal, &action, NULL, sizeof action.mask) < 0)
		return;
	long self = syscall(SYS_gettid), size;
	long tasks = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[512]; // the stack may be a small one for signals
	while ((size = syscall(SYS_getdents64, tasks, entries, sizeof entries)) > 0) {
		for (long at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
			long thread = 0;
			for (const char *c = entries + at + offsetof(struct dirent64, d_name); *c >= '0' && *c <= '9'; c++)
				thread = 10 * thread + (*c - '0');
			if (thread != 0 && thread != self)
				syscall(SYS_tgkill, pid, thread, pause_signal);
		}
	}
}

// outlast returns when the debugger is done, and the copy has gone.
static void outlast(long daemon, long copy)
{
	await(daemon, POLLRDHUP, &(struct timespec){debugger_seconds, 0});
	if (syscall(SYS_wait4, copy, NULL, WNOHANG, NULL) != 0)
		return;
	syscall(SYS_kill, copy, SIGKILL);
	for (int ms = 0; ms < 1000 * copy_seconds && syscall(SYS_wait4, copy, NULL, WNOHANG, NULL) == 0; ms++)
		await(-1, 0, &(struct timespec){0, 1000 * 1000});
}

// leave_copy returns when the daemon knows of the crash, so that it does before it sees the death.
// If the daemon says so it stays longer, since its parent may need what the copy holds.
static void leave_copy(int sig, int code, int pid)
{
	long daemon = syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (daemon < 0 || syscall(SYS_connect, daemon, &address, address_size) < 0)
		return;
	struct notice n = {ticket, sig, pid, syscall(SYS_getppid), 0, code};
	long copy = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); // fork would run handlers that take locks
	if (copy == 0)
		be_copy(daemon, &n);
	if (copy < 0) {
		n.copy = -errno;
		syscall(SYS_sendto, daemon, &n, sizeof n, MSG_NOSIGNAL, NULL, 0);
	}
	await(daemon, POLLIN, &(struct timespec){answer_seconds, 0});
	char answer = answer_die;
	syscall(SYS_read, daemon, &answer, 1);
	if (answer == answer_stay && copy > 0) {
		pause_others(sig, pid);
		outlast(daemon, copy);
	}
}

// resend has a signal arrive again as its handler returns.
static void resend(int sig, siginfo_t *info)
{
	long pid = syscall(SYS_getpid), thread = syscall(SYS_gettid);
	if (syscall(SYS_rt_tgsigqueueinfo, pid, thread, sig, info) < 0)
		syscall(SYS_tgkill, pid, thread, sig);
}

static void handle(int sig, siginfo_t *info, void *context)
{
	(void)context;
	static int crashed, told; // process ids, since a child of vfork shares our memory
	int pid = syscall(SYS_getpid);
	if (__atomic_exchange_n(&crashed, pid, __ATOMIC_SEQ_CST) != pid)
		leave_copy(sig, info->si_code, pid);
	else if (__atomic_load_n(&told, __ATOMIC_SEQ_CST) != pid) // another thread was first, and is about to end the process
		await(-1, 0, &(struct timespec){2 * debugger_seconds, 0});
	__atomic_store_n(&told, pid, __ATOMIC_SEQ_CST); // another thread may yet put this handler back, and lead us here again

	// Status and core are to be as without us.
	static const struct sigaction usual = {.sa_handler = SIG_DFL};
	libc_sigaction(sig, &usual, NULL);
	resend(sig, info);
}

static void use_handler(struct sigaction *action)
{
	action->sa_sigaction = handle;
	action->sa_flags = SA_SIGINFO | SA_ONSTACK;
	sigfillset(&action->sa_mask);
}

// The program's actions that have SA_RESETHAND, as Open MPI's do. The kernel would reset them
// to its own default, and a second thread that faults, as in an OpenMP loop, would not reach us.
static struct sigaction one_shots[32];

static void once(int sig, siginfo_t *info, void *context);

// reset puts our handler in the place of once, and reports whether no other thread was first.
__attribute__((noinline)) static int reset(int sig, siginfo_t *info)
{
	struct sigaction action = {0}, old;
	use_handler(&action);
	libc_sigaction(sig, &action, &old);
	if (old.sa_sigaction != once && old.sa_sigaction != handle) // as of a later handler that has called us
		libc_sigaction(sig, &old, NULL);
	if (old.sa_sigaction != handle && old.sa_handler != SIG_DFL)
		return 1;
	resend(sig, info);
	return 0;
}

// once stands in for one of one_shots. Its last call is a jump, which leaves no frame of ours in a core.
static void once(int sig, siginfo_t *info, void *context)
{
	if (reset(sig, info))
		one_shots[sig].sa_sigaction(sig, info, context);
}

// only_reports tells handlers like those of Open MPI and gfortran from those of
// runtimes that live on faults, which need the address, and more than once.
static int only_reports(const struct sigaction *action)
{
	return action->sa_handler != SIG_IGN && (action->sa_flags & SA_RESETHAND || !(action->sa_flags & SA_SIGINFO));
}

// stand_in installs the handler, if sig is one of ours and has its default action, or else once.
// It moves one that only reports to the spare stack, or an overflow would reach neither.
static void stand_in(int sig)
{
	struct sigaction action;
	if (!address_size || sig < 1 || sig > 31 || !(crash_signals >> sig & 1))
		return;
	if (libc_sigaction(sig, NULL, &action) < 0)
		return;
	int moves = sig == SIGSEGV && only_reports(&action);
	if (action.sa_handler == SIG_DFL) {
		use_handler(&action);
	} else if (action.sa_handler != SIG_IGN && action.sa_flags & SA_RESETHAND) {
		one_shots[sig] = action;
		action.sa_sigaction = once;
		action.sa_flags = (action.sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
	} else if (!moves) {
		return;
	}
	if (moves)
		action.sa_flags |= SA_ONSTACK;
	libc_sigaction(sig, &action, NULL);
}

static int set_action(int sig, const struct sigaction *action, struct sigaction *old)
{
	resolve();
	int result = next_sigaction(sig, action, old);
	if (result == 0 && old && old->sa_sigaction == handle)
		memset(old, 0, sizeof *old);
	else if (result == 0 && old && old->sa_sigaction == once)
		*old = one_shots[sig];
	if (result == 0 && action)
		stand_in(sig);
	return result;
}

int sigaction(int sig, const struct sigaction *action, struct sigaction *old) { return set_action(sig, action, old); }

sighandler_t signal(int sig, sighandler_t handler)
{
	resolve();
	if ((void *)handler == (void *)once && sig > 0 && sig < 32) // as told by sigset, which passes us by
		handler = one_shots[sig].sa_handler;
	sighandler_t old = next_signal(sig, handler);
	if ((void *)old == (void *)once)
		old = one_shots[sig].sa_handler;
	if (old != SIG_ERR)
		stand_in(sig);
	return (void *)old == (void *)handle ? SIG_DFL : old;
}

// This is what signal is called in a program built with -std=c99 or the like.
sighandler_t __sysv_signal(int sig, sighandler_t handler)
{
	struct sigaction old, action = {.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_NODEFER};
	if (handler == SIG_ERR) {
		errno = EINVAL;
		return SIG_ERR;
	}
	return set_action(sig, &action, &old) < 0 ? SIG_ERR : old.sa_handler;
}

sighandler_t sysv_signal(int, sighandler_t) __attribute__((alias("__sysv_signal")));
sighandler_t bsd_signal(int, sighandler_t) __attribute__((alias("signal"), nothrow, leaf));

// UCX restores the default action without passing through us.
int raise(int sig)
{
	resolve();
	stand_in(sig);
	return next_raise(sig);
}

// Otherwise AddressSanitizer refuses to start behind a preloaded library.
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

__attribute__((constructor)) static void start(void)
{
	if (!getenv)
		return;
	resolve();
	const char *value = getenv("GOLAUNCH_CRASH"), *preloaded = getenv("LD_PRELOAD");
	if (!value || (preloaded && strstr(preloaded, "vgpreload"))) // valgrind prints a stack, and gdb would see only its own
		return;
	for (; *value >= '0' && *value <= '9'; value++) // the value is TICKET@NAME
		ticket = 10 * ticket + (*value - '0');
	size_t size = strlen(value);
	if (*value != '@' || size > sizeof address.sun_path)
		return;
	address.sun_family = AF_UNIX;
	memcpy(address.sun_path + 1, value + 1, size - 1);
	address_size = offsetof(struct sockaddr_un, sun_path) + size;

	stack_t stack;
	if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
		sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
	for (int sig = 1; sig < 32; sig++)
		stand_in(sig);
}
