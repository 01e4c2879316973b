package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/internal/service/disk"
	"github.com/kernelc/kernelc/internal/service/replica"
)

// drainTime is how long a clean stop waits for the requests under way.
const drainTime = 10 * time.Second

// serve runs a site's server until a signal stops it.
func serve(opts options) (err error) {
	log := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: opts.logLevel}))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	// A second signal ends the process without waiting for the clean stop.
	context.AfterFunc(ctx, stop)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	at, err := newEndpoint(opts)
	if err != nil {
		return usageError{err}
	}
	var shared sharedStore
	if opts.store != "" {
		if shared, err = openShared(ctx, opts.store); err != nil {
			return usageError{err}
		}
		defer func() { err = errors.Join(err, shared.Close()) }()
	}
	// The disk comes before the port, so that a second server is told who holds it.
	local, err := disk.Open(disk.Config{Dir: opts.dir, MaxSize: int64(opts.maxSize), Logger: log, Worker: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeDisk(local, log)) }()

	tokenFile := cmp.Or(opts.tokenFile, filepath.Join(opts.dir, "tokens"))
	tokens, err := loadTokens(tokenFile, log)
	if err != nil {
		return usageError{err}
	}
	stats := newMetrics(local.Usage, int64(opts.maxSize))
	store, ready := cache.Store(local), alwaysReady
	if shared != nil {
		r := replica.Start(replica.Config{Store: shared, Disk: local, Refresh: opts.refresh, Log: log.With("store", shared.String())})
		defer r.Close()
		stats.addReplica(r)
		store, ready = r, func() bool { return r.Status().Up }
	}
	server, records, err := newServer(store, tokens, stats, ready, opts, log)
	if err != nil {
		return usageError{err}
	}

	listener, url, err := at.listen()
	if err != nil {
		return err
	}
	usage := local.Usage()
	log.InfoContext(ctx, "listening", "url", url, "dir", opts.dir, "entries", usage.Entries, "size", usage.Size)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	for ctx.Err() == nil {
		select {
		case err := <-failed:
			return err
		case <-hangups:
			reload(tokenFile, records, at.cert, log)
		case <-ctx.Done():
		}
	}

	log.InfoContext(ctx, "stopping")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	if server.Shutdown(drain) != nil {
		return server.Close()
	}
	return nil
}

// reload reads the tokens and the certificate again. What cannot be read stays as it was.
func reload(tokenFile string, records *remote.Handler, cert *certificate, log *slog.Logger) {
	tokens, err := readTokens(tokenFile)
	if err == nil {
		err = records.SetTokens(tokens.readWrite, tokens.readOnly)
	}
	if err != nil {
		log.Error("keeping the old tokens", "error", err)
	} else {
		log.Info("read the tokens again", "file", tokenFile)
	}

	if cert == nil {
		return
	}
	if err := cert.load(); err != nil {
		log.Error("keeping the old certificate", "error", err)
	} else {
		log.Info("read the certificate again", "file", cert.chainFile)
	}
}

func alwaysReady() bool { return true }

func newServer(store cache.Store, tokens tokens, stats *metrics, ready func() bool, opts options, log *slog.Logger) (*http.Server, *remote.Handler, error) {
	records, err := remote.NewHandler(remote.HandlerConfig{
		Store:          store,
		Tokens:         tokens.readWrite,
		ReadOnlyTokens: tokens.readOnly,
		MaxBody:        int64(opts.maxBody),
		MaxUploads:     opts.maxUploads,
		LeaseTTL:       opts.leaseTTL,
		Observe:        stats.observe,
		Logger:         log,
	})
	if err != nil {
		return nil, nil, err
	}
	return &http.Server{
		Handler:           route(records, stats.handler(), ready),
		ReadHeaderTimeout: opts.headerTimeout,
		ReadTimeout:       opts.headerTimeout + 10*time.Second, // the handler gives an upload longer
		WriteTimeout:      15 * time.Minute,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    8 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelInfo),
	}, records, nil
}

// closeDisk leaves the database of a full disk as a kill would, which loses nothing.
func closeDisk(local *disk.Store, log *slog.Logger) error {
	err := local.Close()
	if errors.Is(err, syscall.ENOSPC) {
		log.Warn("the disk is too full to close the database; the next start recovers it", "error", err)
		return nil
	}
	return err
}

// route needs no token for the paths that say nothing of any record.
func route(records, metrics http.Handler, ready func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/healthz":
			fmt.Fprintln(w, "ok")
		case "/readyz":
			if ready() {
				fmt.Fprintln(w, "ok")
			} else {
				http.Error(w, "the store is down or refuses writes; see the server's log", http.StatusServiceUnavailable)
			}
		case "/metrics":
			metrics.ServeHTTP(w, r)
		default:
			records.ServeHTTP(w, r)
		}
	}
}
