package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/transfer"
	"github.com/kernelc/kernelc/internal/service/lease"
)

// stallAfter is the time in which a request must move another stride of bytes.
const stallAfter = 3 * time.Second

var errNoProgress = errors.New("made no progress")

type request struct {
	method, path string
	holder       string
	body         []byte
}

type reply struct {
	status int
	header http.Header
	body   []byte // read only for a GET that succeeded
}

// storeIsDown reports whether the server works, but the store behind it does not.
// The server has tried again already, and may still have other records.
func (r reply) storeIsDown() bool {
	return r.status == http.StatusServiceUnavailable && r.header.Get(headerStore) == "down"
}

// storeIsSlow reports whether the server is still fetching the record, so that
// asking again is worth while. It is a kind of storeIsDown.
func (r reply) storeIsSlow() bool { return r.storeIsDown() && r.header.Get("Retry-After") != "" }

func (r reply) transient() bool { return transfer.TransientStatus(r.status) && !r.storeIsDown() }

// retryAfter returns how long the server has asked to be left alone, up to an hour.
func (r reply) retryAfter() time.Duration {
	text := r.header.Get("Retry-After")
	var wait time.Duration
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(text); err == nil {
		now, err := http.ParseTime(r.header.Get("Date")) // the server's clock may differ from ours
		if err != nil {
			now = time.Now()
		}
		wait = date.Sub(now)
	}
	return min(max(wait, 0), time.Hour)
}

// outage returns how long to go without asking after an unwelcome reply.
func (r reply) outage() time.Duration {
	if r.transient() {
		return max(briefOutage, r.retryAfter())
	}
	return longOutage
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           transfer.Dialer(0).DialContext,
		MaxIdleConnsPerHost:   16,
		IdleConnTimeout:       30 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second, // a handshake outlives the request that began it
		ExpectContinueTimeout: time.Second,
		DisableCompression:    true,
	}
}

// pin makes a transport connect only to the server that has the key of cfg.Pin.
func pin(transport *http.Transport, cfg Config) error {
	if !strings.HasPrefix(cfg.Pin, "sha256//") {
		return errors.New("the remote cache's pin must look like sha256//BASE64")
	}
	var addresses []string
	for _, text := range append([]string{cfg.URL}, cfg.OtherURLs...) {
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "https" || u.Hostname() == "" {
			return errors.New("each URL of a pinned remote cache must look like https://HOST:PORT")
		}
		addresses = append(addresses, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
	}
	transport.Proxy = nil
	transport.DialTLSContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return transfer.DialPinned(ctx, addresses, cfg.Pin)
	}
	return nil
}

// do makes a request, and repeats it while its failure is transient. Any status
// is a reply; no reply begins an outage.
func (c *Client) do(ctx context.Context, req request) (reply, error) {
	last, err := c.outage.check()
	if err != nil {
		return reply{}, err
	}
	defer stall.Vouch(ctx)()
	patience := stallAfter
	suspect := req.method == http.MethodGet && c.suspicion.stands(ctx)
	if suspect {
		patience = glance
	}

	var rep reply
	for retry := new(backoff.Retry); ; {
		rep, err = c.attempt(ctx, req, patience)
		transient := err == nil && (rep.transient() || rep.storeIsSlow()) || err != nil && transfer.Transient(err)
		if !transient || !retry.Wait(ctx, rep.retryAfter()) {
			break
		}
	}
	switch {
	case err == nil && !rep.transient():
		c.outage.end(last)
		if suspect {
			c.suspicion.clear(ctx)
		}
		return rep, nil
	case ctx.Err() != nil:
		return reply{}, ctx.Err()
	case err == nil:
		return rep, nil
	case errors.Is(err, transfer.ErrStalled):
		if !suspect && req.method == http.MethodGet {
			c.suspicion.raise(ctx)
		}
		return reply{}, c.breakerFor(req).begin(fmt.Errorf("%s %w for %v; %s", c.shown, errNoProgress, patience, c.advice), longOutage)
	default:
		return reply{}, c.unreachable(err)
	}
}

// breakerFor returns the breaker that a stall of req trips. Uploads and leases
// wait for the store behind the server, which may be slow while hits are quick.
func (c *Client) breakerFor(req request) *breaker {
	switch req.method {
	case http.MethodGet:
		return &c.outage
	case http.MethodPut:
		return &c.uploadOutage
	}
	return &c.leaseOutage
}

// unreachable begins an outage for a server that gave no reply.
func (c *Client) unreachable(err error) error {
	length := longOutage
	if transfer.Transient(err) {
		length = briefOutage
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	advice := c.advice
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		advice = "name the certificate of the site's authority in SSL_CERT_FILE"
	}
	return c.outage.begin(fmt.Errorf("cannot reach %s: %w; %s", c.shown, err, advice), length)
}

// attempt sends a request once. The server has the given time to begin its reply.
func (c *Client) attempt(ctx context.Context, req request, patience time.Duration) (reply, error) {
	ctx, watchdog := transfer.Watch(ctx, patience, stallAfter)
	defer watchdog.Stop()
	rep, err := c.exchange(ctx, req, watchdog)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return rep, err
}

func (c *Client) exchange(ctx context.Context, req request, watchdog *transfer.Watchdog) (reply, error) {
	r, err := http.NewRequestWithContext(ctx, req.method, c.base+req.path, nil)
	if err != nil {
		return reply{}, err
	}
	r.Header.Set("User-Agent", "kernelc")
	// Every request may be repeated, which lets net/http retry on a connection
	// that the server closed while it was idle. A nil value is not sent.
	r.Header["Idempotency-Key"] = nil
	if c.token != "" {
		r.Header.Set("Authorization", "Bearer "+c.token)
	}
	if req.holder != "" {
		r.Header.Set(headerHolder, req.holder)
		r.Header.Set(headerProcess, lease.Process())
	}
	if req.body != nil {
		body := func() io.ReadCloser { return io.NopCloser(watchdog.Sending(bytes.NewReader(req.body))) }
		r.Body, r.ContentLength = body(), int64(len(req.body))
		r.GetBody = func() (io.ReadCloser, error) { return body(), nil }
		r.Header.Set("Content-Type", "application/octet-stream")
	}
	if len(req.body) > 64<<10 {
		// A server that refuses a long body in mid-flight resets the connection,
		// and its reason is lost.
		r.Header.Set("Expect", "100-continue")
	}

	resp, err := c.http.Do(r)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	rep := reply{status: resp.StatusCode, header: resp.Header}
	if req.method != http.MethodGet || rep.status != http.StatusOK {
		// Reading a short explanation to its end keeps the connection usable.
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10)
		return rep, nil
	}
	rep.body, err = transfer.ReadBody(watchdog.Receiving(resp.Body), resp.ContentLength, transfer.MaxRecord)
	return rep, err
}
