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
	"syscall"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// HandlerConfig configures a [Handler].
type HandlerConfig struct {
	// Store holds the records. If it has the method
	//
	//	AppendSealed(ctx context.Context, dst []byte, key cache.Key) ([]byte, error)
	//
	// as Badger's does, records are sent as they are stored, for the client to verify.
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
	keys    keyring
	maxBody int64
	uploads chan struct{} // a semaphore
	leases  *leases
	observe func(op string, status, size int)
	log     *slog.Logger
	buffers sync.Pool // of *[]byte, for downloads

	// grace is how long an upload may last, beyond a second for each stride.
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
	keys, err := newKeyring(cfg.Tokens, cfg.ReadOnlyTokens)
	if err != nil {
		return nil, err
	}
	return &Handler{
		store:   cfg.Store,
		keys:    keys,
		maxBody: cmp.Or(cfg.MaxBody, 64<<20),
		uploads: make(chan struct{}, cmp.Or(cfg.MaxUploads, 16)),
		leases:  &leases{ttl: cmp.Or(cfg.LeaseTTL, 10*time.Second), held: map[cache.Key]*lease{}},
		observe: cfg.Observe,
		log:     cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		buffers: sync.Pool{New: func() any { return new([]byte) }},
		grace:   10 * time.Second,
	}, nil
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
	key, lease, ok := parsePath(r.URL.Path)
	op := "other"
	if ok {
		op = operation(r.Method, lease)
	}

	var done served
	switch access := h.keys.check(r.Header.Get("Authorization")); {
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

func operation(method string, lease bool) string {
	switch {
	case !lease && method == http.MethodGet:
		return "get"
	case !lease && method == http.MethodHead:
		return "head"
	case !lease && method == http.MethodPut:
		return "put"
	case lease && method == http.MethodPost:
		return "lease"
	case lease && method == http.MethodDelete:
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
	allowed := h.grace + time.Duration(r.ContentLength/stride)*time.Second
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(allowed))

	sealed, err := readBody(r.Body, r.ContentLength, h.maxBody)
	if errors.Is(err, errTooLong) {
		return refuse(w, http.StatusRequestEntityTooLarge, tooLong)
	} else if err != nil {
		return refuse(w, http.StatusBadRequest, "the body did not arrive whole")
	}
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
	if r.Context().Err() == nil {
		h.log.ErrorContext(r.Context(), "the store failed", "error", err)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return refuse(w, http.StatusInsufficientStorage, "the server's disk is full")
	}
	return refuse(w, http.StatusInternalServerError, "the store failed; see the server's log")
}

func (h *Handler) lease(w http.ResponseWriter, r *http.Request, key cache.Key) served {
	holder := r.Header.Get(headerHolder)
	if holder == "" || len(holder) > 64 {
		return refuse(w, http.StatusBadRequest, "name the holder in "+headerHolder+", in at most 64 bytes")
	}
	if r.Method == http.MethodDelete {
		h.leases.release(key, holder)
		return accept(w, http.StatusNoContent, 0)
	}
	ctx, cancel := context.WithTimeout(r.Context(), leasePoll)
	defer cancel()
	process := fmt.Sprintf("%.100s", r.Header.Get(headerProcess))
	switch result, rival := h.leases.acquire(ctx, key, holder, process); result {
	case granted:
		setDuration(w.Header(), headerTTL, h.leases.ttl)
		return accept(w, http.StatusOK, 0)
	case taken:
		setDuration(w.Header(), headerIdle, time.Since(rival.renewed))
		w.Header().Set(headerProcess, rival.process)
		return accept(w, http.StatusConflict, 0)
	default:
		return refuse(w, http.StatusServiceUnavailable, "too many leases")
	}
}
