// Serve is an HTTP front end over four warm workers, which open no port. The last is in
// Python, and throws for a negative number. It is then reported, and replaced alone.
//
//	go run ./examples/serve localhost:8080 node1:2,node2:2
//	curl 'localhost:8080/?x=2'
//	curl 'localhost:8080/?x=-1&rank=3'
package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/pmi/worker"
)

const workers = 4

//go:embed worker.py
var pythonWorker string

func main() {
	launcher.Init()
	log.SetFlags(0)
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "worker":
		err = work()
	case len(args) == 2:
		err = serve(args[0], args[1])
	default:
		err = errors.New("usage: serve ADDRESS HOSTS")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// work is a worker in Go.
func work() error {
	l, err := worker.Listen()
	if err != nil {
		return err
	}
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x, _ := strconv.ParseFloat(r.FormValue("x"), 64)
		fmt.Fprintf(w, "%.3f from rank %s, pid %d\n", math.Sqrt(x), os.Getenv("GOLAUNCH_RANK"), os.Getpid())
	}))
}

// serve runs until Ctrl-C, or until a worker fails for good.
func serve(address, hosts string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer l.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	job, err := startWorkers(ctx, hosts)
	if err != nil {
		return err
	}
	log.Printf("serving on %v", l.Addr())
	go func() { _ = http.Serve(l, frontEnd(job)) }() // until l is closed
	if err := job.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func startWorkers(ctx context.Context, hosts string) (*launcher.Job, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	job := launcher.Command(ctx, "")
	job.Programs = []launcher.Program{
		{Args: []string{self, "worker"}, Ranks: workers - 1},
		{Args: []string{"python3", "-c", pythonWorker}, Ranks: 1},
	}
	if job.Hosts, err = launcher.ParseHosts(hosts); err != nil {
		return nil, err
	}
	job.PreloadBinary, job.ReplaceRanks = true, 1000
	job.Notify = func(e launcher.Event) {
		if e.Kind == launcher.RankReplaced {
			log.Printf("replacing rank %d: %v", e.Rank, e.Cause)
		}
	}
	return job, job.Start()
}

// frontEnd passes each request to the rank that it names, or else to the next.
func frontEnd(job *launcher.Job) http.Handler {
	var turn atomic.Int64
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			rank, err := strconv.Atoi(r.In.URL.Query().Get("rank"))
			if err != nil {
				rank = int(turn.Add(1) % workers)
			}
			r.Out.URL.Scheme, r.Out.URL.Host = "http", fmt.Sprint("rank", rank)
		},
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				var rank int
				if _, err := fmt.Sscanf(address, "rank%d", &rank); err != nil {
					return nil, err
				}
				ctx, cancel := context.WithTimeout(ctx, time.Minute) // net/http dials on after the request has ended
				defer cancel()
				return job.Dial(ctx, rank)
			},
			// On a connection that it has used before, net/http would repeat the
			// request that has killed a worker.
			DisableKeepAlives: true,
		},
		ModifyResponse: readWhole,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if failure, ok := errors.AsType[*launcher.RankError](err); ok {
				http.Error(w, fmt.Sprintf("%v\n%s", failure, failure.Signal+failure.Exception.Stack), http.StatusInternalServerError)
			} else {
				http.Error(w, err.Error(), http.StatusBadGateway)
			}
		},
	}
}

// readWhole lets a worker that dies in mid-answer be reported too.
func readWhole(r *http.Response) error {
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return err
}
