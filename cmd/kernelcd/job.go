package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/app/jobenv"
	"github.com/kernelc/kernelc/internal/app/plainlog"
	"github.com/kernelc/kernelc/internal/base/transfer"
	"github.com/kernelc/kernelc/internal/service/disk"
	"github.com/kernelc/kernelc/internal/service/memory"
)

// runJob serves for as long as a command runs, and returns the command's status.
// A job may have waited for hours, so only wrong usage keeps it from running.
func runJob(opts options, args []string) (status int, err error) {
	at, err := newJobEndpoint(opts.listen)
	if err != nil {
		return 0, usageError{err}
	}
	log := slog.New(plainlog.New(os.Stderr, opts.logLevel))
	signals := catchSignals()

	store := openJobStore(opts, log)
	defer store.close()
	server, stop, err := serveJob(at, store, opts, log)
	if err != nil {
		log.Warn("the job runs without a server, so each node compiles for itself", "error", err)
		return runCommand(args, os.Environ(), signals)
	}
	defer stop()
	return runCommand(args, server.AddTo(os.Environ()), signals)
}

// A jobStore is a disk.Store or a memory.Store.
type jobStore struct {
	cache.Store
	stats *metrics
	close func()
}

func openJobStore(opts options, log *slog.Logger) jobStore {
	if opts.dir != "" {
		local, err := disk.Open(disk.Config{Dir: opts.dir, MaxSize: int64(opts.maxSize), Logger: log, Worker: true})
		if err == nil {
			return jobStore{local, newMetrics(local.Usage, int64(opts.maxSize)), func() {
				if err := closeDisk(local, log); err != nil {
					log.Warn("cannot close the database", "error", err)
				}
			}}
		}
		log.Warn("the job's cache is in memory, and ends with the job", "error", err)
	}
	store := memory.New(int64(opts.maxMemory))
	return jobStore{store, newMetrics(store.Usage, int64(opts.maxMemory)), func() {}}
}

func serveJob(at endpoint, store jobStore, opts options, log *slog.Logger) (_ jobenv.Server, stop func(), err error) {
	token := rand.Text()
	server, _, err := newServer(store.Store, tokens{readWrite: []string{token}}, store.stats, alwaysReady, opts, log)
	if err != nil {
		return jobenv.Server{}, nil, err
	}
	listener, _, err := at.listen()
	if err != nil {
		return jobenv.Server{}, nil, err
	}
	urls, err := reachableURLs(listener.Addr())
	if err != nil {
		_ = listener.Close()
		return jobenv.Server{}, nil, fmt.Errorf("cannot list this machine's addresses; name one with --listen: %w", err)
	}
	go func() { _ = server.Serve(listener) }() // the ranks say so if it fails
	log.Info("listening", "urls", urls)
	// Once the command has ended, nobody is left to finish a request for.
	return jobenv.Server{URLs: urls, Token: token, Pin: transfer.Pin(at.cert.current.Load().Leaf)}, func() { _ = server.Close() }, nil
}
