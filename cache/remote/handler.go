package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/transfer"
	"github.com/kernelc/kernelc/internal/service/lease"
)

// HandlerConfig configures a [Handler].
type HandlerConfig struct {
	// Store holds the records. If it has the method
	//
	//	AppendSealed(ctx context.Context, dst []byte, key cache.Key) ([]byte, error)
	//
	// as Badger's does, records are sent as they are stored, for the client to verify.
	//
	// If it is a [cache.Leaser] it keeps the leases, so that any number of handlers
	// can serve it. An error that wraps [syscall.EHOSTDOWN] says that it is out of
	// reach; clients then neither try again at once nor give the server up. If it
	// also wraps [syscall.EINPROGRESS] the store is only slow, and they do try again.
	Store cache.Store
	// Tokens may read and write, and ReadOnlyTokens only read. There must be at least one.
	Tokens, ReadOnlyTokens []string
	// MaxBody is the size of the largest record. Zero means 64 MiB.
	MaxBody int64
	// MaxUploads is how many uploads are held in memory at once. Zero means 16.
	MaxUploads int
	// LeaseTTL is how long a lease outlives its holder. Zero means 10 seconds.
	LeaseTTL time.Duration
	// Observe, if set, is told of each request: its kind ("get", "head", "put",
	// "lease", "release" or "other"), its status, and the size of the record moved.
	Observe func(op string, status, size int)
	// Logger never sees a token. Nil discards.
	Logger *slog.Logger
}

// A Handler serves a store to any number of clients. Time limits on headers,
// replies and idle connections are the business of the [http.Server].
type Handler struct {
	store   cache.Store
	keys    atomic.Pointer[keyring]
	maxBody int64
	uploads chan struct{} // a semaphore
	leases  *lease.Queue
	ttl     time.Duration
	observe func(op string, status, size int)
	log     *slog.Logger
	buffers sync.Pool // of *[]byte, for downloads

	// grace is the time in which an upload must move another stride of bytes.
	grace time.Duration
}

type sealedStore interface {
	AppendSealed(ctx context.Context, dst []byte, key cache.Key) ([]byte, error)
}

// NewHandler returns a handler for the paths below /v1/.
func NewHandler(cfg HandlerConfig) (*Handler, error) {
	if cfg.Store == nil {
		return nil, errors.New("a cache server needs a store")
	}
	if cfg.MaxBody < 0 || cfg.MaxUploads < 0 || cfg.LeaseTTL < 0 {
		return nil, errors.New("a cache server's limits cannot be negative")
	}
	leaser, ok := cfg.Store.(cache.Leaser)
	if !ok {
		leaser = &memoryLeases{held: map[cache.Key]*heldLease{}}
	}
	h := &Handler{
		store:   cfg.Store,
		maxBody: cmp.Or(cfg.MaxBody, 64<<20),
		uploads: make(chan struct{}, cmp.Or(cfg.MaxUploads, 16)),
		leases:  lease.NewQueue(leaser),
		ttl:     cmp.Or(cfg.LeaseTTL, lease.DefaultTTL),
		observe: cfg.Observe,
		log:     cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		buffers: sync.Pool{New: func() any { return new([]byte) }},
		grace:   10 * time.Second,
	}
	if err := h.SetTokens(cfg.Tokens, cfg.ReadOnlyTokens); err != nil {
		return nil, err
	}
	return h, nil
}

// SetTokens replaces the tokens of [HandlerConfig] for the requests to come.
// After an error the old ones stay.
func (h *Handler) SetTokens(tokens, readOnlyTokens []string) error {
	keys, err := newKeyring(tokens, readOnlyTokens)
	if err == nil {
		h.keys.Store(&keys)
	}
	return err
}

// A served request has a status, and may have moved a record.
type served struct{ status, size int }

func refuse(w http.ResponseWriter, status int, why string) served {
	http.Error(w, why, status)
	return served{status: status}
}

func accept(w http.ResponseWriter, status, size int) served {
	w.WriteHeader(status)
	return served{status, size}
}

// ServeHTTP answers one request of the protocol.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key, isLease, ok := parsePath(r.URL.Path)
	op := "other"
	if ok {
		op = operation(r.Method, isLease)
	}

	var done served
	switch access := h.keys.Load().check(r.Header.Get("Authorization")); {
	case access == denied:
		w.Header().Set("WWW-Authenticate", "Bearer")
		done = refuse(w, http.StatusUnauthorized, "send a token from the server's token file")
	case !ok:
		done = refuse(w, http.StatusNotFound, "no such path")
	case op == "other":
		done = refuse(w, http.StatusMethodNotAllowed, "records take GET, HEAD and PUT; leases take POST and DELETE")
	case op == "get" || op == "head":
		done = h.get(w, r, key)
	case access == readOnly:
		done = refuse(w, http.StatusForbidden, "the token is read-only")
	case op == "put":
		done = h.put(w, r, key)
	default:
		done = h.lease(w, r, key)
	}

	if h.observe != nil {
		h.observe(op, done.status, done.size)
	}
	// Only parsed values are logged, since a confused client may put its token anywhere.
	if level := logLevel(op, done.status); h.log.Enabled(r.Context(), level) {
		h.log.Log(r.Context(), level, "request",
			"op", op, "key", key.String(), "status", done.status, "size", done.size, "client", r.RemoteAddr)
	}
}

func operation(method string, isLease bool) string {
	switch {
	case !isLease && method == http.MethodGet:
		return "get"
	case !isLease && method == http.MethodHead:
		return "head"
	case !isLease && method == http.MethodPut:
		return "put"
	case isLease && method == http.MethodPost:
		return "lease"
	case isLease && method == http.MethodDelete:
		return "release"
	}
	return "other"
}

// logLevel keeps a record of who stored what and who was turned away.
func logLevel(op string, status int) slog.Level {
	if op == "put" || status == http.StatusUnauthorized {
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (h *Handler) get(w http.ResponseWriter, r *http.Request, key cache.Key) served {
	buf, _ := h.buffers.Get().(*[]byte)
	defer h.buffers.Put(buf)
	sealed, err := h.readSealed(r.Context(), (*buf)[:0], key)
	switch {
	case errors.Is(err, cache.ErrNotFound), errors.Is(err, cache.ErrDamaged), errors.Is(err, cache.ErrNewerFormat):
		return accept(w, http.StatusNotFound, 0)
	case err != nil:
		return h.storeFailed(w, r, err)
	}
	if cap(sealed) <= 1<<20 {
		*buf = sealed
	}
	w.Header()["Content-Type"] = []string{"application/octet-stream"}
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(sealed))}
	if r.Method == http.MethodHead {
		return accept(w, http.StatusOK, 0)
	}
	n, _ := w.Write(sealed) // a client that has gone needs no answer
	return served{http.StatusOK, n}
}

func (h *Handler) readSealed(ctx context.Context, buf []byte, key cache.Key) ([]byte, error) {
	if store, ok := h.store.(sealedStore); ok {
		return store.AppendSealed(ctx, buf, key)
	}
	data, err := h.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	return cache.Seal(key, data), nil
}

func (h *Handler) put(w http.ResponseWriter, r *http.Request, key cache.Key) served {
	const tooLong = "the record is over the server's limit"
	if r.ContentLength > h.maxBody {
		return refuse(w, http.StatusRequestEntityTooLarge, tooLong)
	}
	select {
	case h.uploads <- struct{}{}:
		defer func() { <-h.uploads }()
	case <-time.After(time.Second):
		w.Header().Set("Retry-After", "1")
		return refuse(w, http.StatusServiceUnavailable, "too many uploads at once")
	}
	// A client that stalls must not keep its place. Writers without deadlines are not on a network.
	extend := func(int) { _ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(h.grace)) }
	extend(0)
	sealed, err := transfer.ReadBody(transfer.OnStride(r.Body, extend), r.ContentLength, h.maxBody)
	if errors.Is(err, transfer.ErrTooLong) {
		return refuse(w, http.StatusRequestEntityTooLarge, tooLong)
	} else if err != nil {
		return refuse(w, http.StatusBadRequest, "the body did not arrive whole")
	}
	// A deadline that passed while the store is at work would cancel the request.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	data, err := cache.Unseal(key, sealed)
	if err != nil {
		return refuse(w, http.StatusUnprocessableEntity, err.Error())
	}
	switch err := h.store.Put(r.Context(), key, data); {
	case err == nil:
		return accept(w, http.StatusNoContent, len(sealed))
	case errors.Is(err, syscall.EFBIG):
		return refuse(w, http.StatusRequestEntityTooLarge, tooLong)
	default:
		return h.storeFailed(w, r, err)
	}
}

func (h *Handler) storeFailed(w http.ResponseWriter, r *http.Request, err error) served {
	if errors.Is(err, syscall.EHOSTDOWN) {
		// One line for each request would bury the store's own report.
		w.Header().Set(headerStore, "down")
		if errors.Is(err, syscall.EINPROGRESS) {
			w.Header().Set("Retry-After", "0")
		}
		return refuse(w, http.StatusServiceUnavailable, "the store is out of reach; see the server's log")
	}
	if r.Context().Err() == nil {
		h.log.ErrorContext(r.Context(), "the store failed", "error", err)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return refuse(w, http.StatusInsufficientStorage, "the store is full")
	}
	return refuse(w, http.StatusInternalServerError, "the store failed; see the server's log")
}

func (h *Handler) lease(w http.ResponseWriter, r *http.Request, key cache.Key) served {
	holder := r.Header.Get(headerHolder)
	if holder == "" || len(holder) > 64 {
		return refuse(w, http.StatusBadRequest, "name the holder in "+headerHolder+", in at most 64 bytes")
	}
	if r.Method == http.MethodDelete {
		if err := h.leases.Release(r.Context(), key, holder); err != nil {
			return h.storeFailed(w, r, err)
		}
		return accept(w, http.StatusNoContent, 0)
	}
	want := cache.Lease{Holder: holder, Process: fmt.Sprintf("%.100s", r.Header.Get(headerProcess)), TTL: h.ttl}
	switch held, err := h.leases.Take(r.Context(), key, want, leasePoll); {
	case errors.Is(err, errTooManyLeases):
		return refuse(w, http.StatusServiceUnavailable, err.Error())
	case err != nil:
		return h.storeFailed(w, r, err)
	case held.Holder == holder:
		setDuration(w.Header(), headerTTL, h.ttl)
		return accept(w, http.StatusOK, 0)
	default:
		setDuration(w.Header(), headerTTL, cmp.Or(held.TTL, h.ttl))
		setDuration(w.Header(), headerIdle, held.Idle)
		w.Header().Set(headerProcess, held.Process)
		return accept(w, http.StatusConflict, 0)
	}
}
