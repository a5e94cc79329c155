// Crashes in the way that its argument names.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
#include <unistd.h>
static int *volatile nothing;
static void *first(void *) { return (void *)(long)*nothing; } // line 9
static void second() { *nothing = 2; }                        // line 10

int main(int, char **argv)
{
	auto is = [argv](const char *way) { return strcmp(argv[1], way) == 0; };
	if (is("ask")) // whether it has the default action
		return signal(SIGSEGV, SIG_DFL) != SIG_DFL || __sysv_signal(SIGFPE, SIG_IGN) != SIG_DFL;
	if (is("thread")) {
		pthread_t thread;
		pthread_create(&thread, nullptr, first, nullptr);
		pthread_join(thread, nullptr);
	}
	if (is("detached")) { // while this thread, deaf to signals, is about to succeed
		pthread_t thread;
		pthread_create(&thread, nullptr, first, nullptr);
		sigset_t all;
		sigfillset(&all);
		pthread_sigmask(SIG_BLOCK, &all, nullptr);
		timespec wait = {2, 0};
		return nanosleep(&wait, nullptr);
	}
	if (is("abort"))
		signal(SIGSEGV, [](int) { abort(); });
	if (is("restore"))
		signal(SIGSEGV, [](int sig) { signal(sig, SIG_DFL); });
	if (is("once")) { // Open MPI's handler is of this kind, and is still at work when a second thread faults
		static struct sigaction action, asked;
		action.sa_flags = SA_SIGINFO | SA_RESETHAND;
		action.sa_sigaction = [](int sig, siginfo_t *info, void *) {
			pthread_t thread;
			sigset_t none;
			sigemptyset(&none);
			pthread_sigmask(SIG_SETMASK, &none, nullptr);
			sigaction(sig, nullptr, &asked);
			if (info->si_code == SEGV_MAPERR && asked.sa_handler == SIG_DFL && pthread_create(&thread, nullptr, first, nullptr) == 0)
				pthread_join(thread, nullptr);
			_Exit(2);
		};
		sigaction(SIGSEGV, &action, nullptr);
		sigaction(SIGSEGV, nullptr, &asked);
		if (asked.sa_sigaction != action.sa_sigaction || !(asked.sa_flags & SA_RESETHAND))
			return 3;
	}
	if (is("sysv"))
		__sysv_signal(SIGSEGV, [](int) {});
	if (is("rename")) // as make does while it runs
		rename(argv[2], argv[3]);
	if (is("chdir") && chdir("/") != 0)
		return 2;
	if (is("second"))
		second();
	first(nullptr);
}

#ifdef OWN_ASAN_OPTIONS
extern "C" const char *__asan_default_options() { return "detect_leaks=0"; }
#endif
