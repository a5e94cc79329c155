//go:build linux

// Probe is the rank of the black-box tests, for what a shell cannot do.
// It imports nothing of golaunch, so the two cannot share a mistake.
//
//	probe describe [ARG...]   print what this process was given, as a line of JSON
//	probe await FILE...       wait until the files exist
//	probe attach NAME SECRET  try to be the new connection of a daemon
//	probe lock                lock descriptor 9, and note the locks of other attempts
//	probe signals [NAME...]   print each signal that comes; exit 0 on the named ones
//	probe random SIZE         write bytes that depend on nothing but SIZE
//	probe digest              read slowly, then print the size and SHA-256 of stdin
//	probe flood SIZE          write at least SIZE bytes of checkable lines
//	probe pmi STEP...         speak PMI-1; see pmi.go
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

var commands = map[string]func(args []string) error{
	"describe": describe,
	"await":    await,
	"attach":   attach,
	"lock":     lock,
	"signals":  signals,
	"random":   random,
	"digest":   digest,
	"flood":    flood,
	"pmi":      pmi,
}

var rank, _ = strconv.Atoi(os.Getenv("GOLAUNCH_RANK"))

func main() {
	log.SetFlags(0)
	log.SetPrefix("probe: ")
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatalf("no such command: %q", os.Args[1:])
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func describe(args []string) error {
	var d struct {
		Host, Dir                           string
		Args, Env                           [][]byte // JSON strings hold only UTF-8
		Descriptors, NonBlocking, Terminals []int
	}
	var err error
	d.Host, err = os.Hostname()
	if err != nil {
		return err
	}
	d.Dir, err = unix.Getwd()
	if err != nil {
		return err
	}
	for _, arg := range args {
		d.Args = append(d.Args, []byte(arg))
	}
	for _, variable := range os.Environ() {
		d.Env = append(d.Env, []byte(variable))
	}
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		// What closes on exec was not inherited: it is the Go runtime's.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			continue
		}
		d.Descriptors = append(d.Descriptors, fd)
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_NONBLOCK != 0 {
			d.NonBlocking = append(d.NonBlocking, fd)
		}
		if term.IsTerminal(fd) {
			d.Terminals = append(d.Terminals, fd)
		}
	}
	return json.NewEncoder(os.Stdout).Encode(d)
}

func await(files []string) error {
	for _, file := range files {
		for unix.Access(file, unix.F_OK) != nil {
			time.Sleep(20 * time.Millisecond)
		}
	}
	return nil
}

func signals(last []string) error {
	caught := make(chan os.Signal, 16)
	signal.Notify(caught, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU)
	fmt.Println("rank", rank, "ready")
	for {
		name := unix.SignalName((<-caught).(unix.Signal))
		fmt.Println("rank", rank, "got", name)
		if slices.Contains(last, name) {
			return nil
		}
	}
}
