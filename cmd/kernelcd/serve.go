package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/kernelc/kernelc/cache/badger"
	"github.com/kernelc/kernelc/cache/remote"
)

// drainTime is how long a clean stop waits for the requests under way.
const drainTime = 10 * time.Second

// serve runs the server until ctx ends.
func serve(ctx context.Context, opts options, log *slog.Logger) (err error) {
	at, err := newEndpoint(opts)
	if err != nil {
		return usageError{err}
	}
	// The store comes before the port, so that a second server is told who holds it.
	store, err := badger.Open(badger.Config{Dir: opts.dir, MaxSize: int64(opts.maxSize), Logger: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	tokens, err := loadTokens(cmp.Or(opts.tokenFile, filepath.Join(opts.dir, "tokens")), log)
	if err != nil {
		return usageError{err}
	}
	stats := newMetrics(store, int64(opts.maxSize))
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
		return usageError{err}
	}
	server := &http.Server{
		Handler:           route(records, stats.handler()),
		ReadHeaderTimeout: opts.headerTimeout,
		ReadTimeout:       opts.headerTimeout + 10*time.Second, // the handler gives an upload longer
		WriteTimeout:      15 * time.Minute,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    8 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelInfo),
	}

	listener, url, err := at.listen()
	if err != nil {
		return err
	}
	usage := store.Usage()
	log.InfoContext(ctx, "listening", "url", url, "dir", opts.dir, "entries", usage.Entries, "size", usage.Size)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	log.InfoContext(ctx, "stopping")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	if server.Shutdown(drain) != nil {
		return server.Close()
	}
	return nil
}

// route needs no token for the two paths that say nothing of any record.
func route(records, metrics http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/healthz":
			fmt.Fprintln(w, "ok")
		case "/metrics":
			metrics.ServeHTTP(w, r)
		default:
			records.ServeHTTP(w, r)
		}
	}
}

// An endpoint is an address on which it is safe to listen.
type endpoint struct {
	addr *net.TCPAddr
	tls  *tls.Config // nil for plain HTTP
}

func newEndpoint(opts options) (endpoint, error) {
	// A name is resolved once, so that the address checked is the one used.
	addr, err := net.ResolveTCPAddr("tcp", opts.listen)
	if err != nil {
		return endpoint{}, fmt.Errorf("--listen takes HOST:PORT: %w", err)
	}
	if opts.tlsCert != "" {
		cert, err := tls.LoadX509KeyPair(opts.tlsCert, opts.tlsKey)
		if err != nil {
			return endpoint{}, fmt.Errorf("cannot use --tls-cert and --tls-key: %w", err)
		}
		return endpoint{addr, &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}}, nil
	}
	if !addr.IP.IsLoopback() && !opts.insecure {
		return endpoint{}, fmt.Errorf("%s is not loopback, so tokens and kernels would cross the network in the clear; "+
			"give --tls-cert and --tls-key, or --insecure on a network that you trust", opts.listen)
	}
	return endpoint{addr: addr}, nil
}

func (e endpoint) listen() (l net.Listener, url string, err error) {
	if l, err = net.ListenTCP("tcp", e.addr); err != nil {
		return nil, "", fmt.Errorf("%w; choose another address with --listen", err)
	}
	if e.tls != nil {
		return tls.NewListener(l, e.tls), "https://" + l.Addr().String(), nil
	}
	return l, "http://" + l.Addr().String(), nil
}
