package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/service/lease"
)

// Config describes a server to a [Client].
type Config struct {
	// URL is the server's http or https address. It may have a path.
	URL string
	// Token is sent as a bearer token, to that address only.
	Token string
	// Pin, if set, names the one public key that an https server may have, as for
	// curl's --pinnedpubkey: "sha256//" and a digest in base64. Authorities, names
	// and dates then count for nothing, and no proxy is used. kernelcd --job gives one.
	Pin string
	// OtherURLs are further addresses of a pinned server. The first to answer is used.
	OtherURLs []string
	// LockWait is the longest wait for the holder of a lease who shows no sign
	// of life. Zero means 30 seconds.
	LockWait time.Duration
	// Notes, if set, is a store that the processes of a node share. A client
	// that finds the server frozen says so there, and the next ones wait less.
	Notes cache.Store
	// Logger hears for whom Lock waits; failures are returned, not logged. Nil discards.
	Logger *slog.Logger

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Client is a [cache.Store] and a [cache.Locker] on an HTTP server.
//
// A request that meets a broken connection or a status such as 429, 502 or 503 is
// made up to five times, with pauses that obey Retry-After. If all attempts fail,
// calls fail at once for five seconds, or for a minute after a stall or a refused
// token, and for twice as long each time that the server is tried in vain, up to
// ten minutes. An upload or a lease that stalls stops only others of its kind.
type Client struct {
	base   string // without a final slash
	shown  string // base without its password
	token  string
	advice string // for a server that does not answer
	http   *http.Client
	locker *lease.Locker

	// A server that turns uploads or leases away may still serve hits, so those
	// have outages of their own.
	outage, uploadOutage, leaseOutage breaker
	suspicion                         suspicion
	// newer has the keys under which Get found a newer format. A plain WebDAV
	// server would let Put replace those.
	newer sync.Map

	// uploads is held for reading by each Put, so that Close can wait for them.
	uploads sync.RWMutex
}

// New returns a client. It does no I/O.
func New(cfg Config) (*Client, error) {
	// The URL is not quoted in errors, for it may hold a password.
	u, err := url.Parse(cfg.URL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("the remote cache's URL must look like https://HOST:PORT or http://HOST:PORT")
	}
	if strings.ContainsAny(cfg.URL, "?#") {
		return nil, errors.New("the remote cache's URL must have no query and no fragment")
	}
	token := strings.TrimSpace(cfg.Token)
	if token != "" && !validToken(token) {
		return nil, errors.New("the remote cache's token must be one word of printable ASCII; leave out a final \"ro\"")
	}
	c := &Client{
		base:      strings.TrimRight(u.String(), "/"),
		shown:     strings.TrimRight(u.Redacted(), "/"),
		token:     token,
		advice:    "check the server, or unset KERNELC_REMOTE",
		suspicion: suspicion{notes: cfg.Notes, url: u.Redacted()},
	}
	transport := newTransport()
	if cfg.Pin != "" || len(cfg.OtherURLs) > 0 {
		if err := pin(transport, cfg); err != nil {
			return nil, err
		}
		c.advice = "check that kernelcd --job still runs, and that a firewall lets this node reach its --listen address"
	}
	c.http = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	c.locker = lease.NewLocker(serverLeases{c}, c.shown, cfg.LockWait, cfg.Logger)
	return c, nil
}

func validToken(token string) bool {
	return token != "" && !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Get returns the record under key, verified.
func (c *Client) Get(ctx context.Context, key cache.Key) ([]byte, error) {
	reply, err := c.do(ctx, request{method: http.MethodGet, path: recordPath(key)})
	if err != nil {
		return nil, err
	}
	switch reply.status {
	case http.StatusOK:
		data, err := cache.Unseal(key, reply.body)
		if errors.Is(err, cache.ErrNewerFormat) {
			c.newer.Store(key, struct{}{})
		}
		return data, err
	case http.StatusNotFound, http.StatusGone:
		return nil, cache.ErrNotFound
	}
	if reply.storeIsDown() {
		return nil, c.refusal(reply)
	}
	return nil, c.outage.begin(c.refusal(reply), reply.outage())
}

// Put stores a record, and returns once the server has it. Nothing is left to
// do in the background, so whoever gets the key's lease next finds the record.
//
// With a read-only token the error is [io/fs.ErrPermission], and Get goes on working.
func (c *Client) Put(ctx context.Context, key cache.Key, data []byte) error {
	if _, newer := c.newer.Load(key); newer {
		return nil
	}
	last, err := c.uploadOutage.check()
	if err != nil {
		return err
	}
	c.uploads.RLock()
	defer c.uploads.RUnlock()

	reply, err := c.do(ctx, request{method: http.MethodPut, path: recordPath(key), body: cache.Seal(key, data)})
	if err != nil {
		return err
	}
	if reply.transient() {
		return c.uploadOutage.begin(c.refusal(reply), reply.outage())
	}
	c.uploadOutage.end(last)
	switch reply.status {
	case http.StatusOK, http.StatusCreated, http.StatusNoContent:
		return nil
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed:
		return fmt.Errorf("%s lets this token store nothing (HTTP %d): %w", c.shown, reply.status, syscall.EACCES)
	case http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%s takes no record of %d bytes; raise the server's limit on bodies", c.shown, len(data))
	default:
		return c.refusal(reply)
	}
}

// Close waits for the uploads under way and closes idle connections.
func (c *Client) Close() error {
	c.uploads.Lock()
	defer c.uploads.Unlock()
	c.http.CloseIdleConnections()
	return nil
}

// refusal explains an unwelcome status. The server's own text is left out,
// since a server may echo the token.
func (c *Client) refusal(r reply) error {
	switch status := r.status; {
	case r.storeIsDown():
		return fmt.Errorf("%s cannot use the store behind it; see the server's log", c.shown)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%s refused the token (HTTP %d); set KERNELC_REMOTE_TOKEN to one from the server's token file", c.shown, status)
	case status == http.StatusBadRequest && strings.HasPrefix(c.base, "http:"):
		return fmt.Errorf("%s answered HTTP 400; if the server has TLS, start KERNELC_REMOTE with https://", c.shown)
	case status/100 == 3:
		return fmt.Errorf("%s redirects (HTTP %d), which could give the token away; set KERNELC_REMOTE to the final address", c.shown, status)
	default:
		return fmt.Errorf("%s answered HTTP %d %s; see the server's log", c.shown, status, http.StatusText(status))
	}
}
