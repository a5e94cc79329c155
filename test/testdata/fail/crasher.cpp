// Crashes in the way that its argument names.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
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
	if (is("rename")) // as make does while it runs
		rename(argv[2], argv[3]);
	if (is("second"))
		second();
	first(nullptr);
}

#ifdef OWN_ASAN_OPTIONS
extern "C" const char *__asan_default_options() { return "detect_leaks=0"; }
#endif
