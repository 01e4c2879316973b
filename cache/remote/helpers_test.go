package remote

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
)

const (
	writerToken = "writer-secret"
	readerToken = "reader-secret"
)

func keyOf(name string) cache.Key { return sha256.Sum256([]byte(name)) }

// A server is a Handler on a directory store, on loopback.
type server struct {
	*httptest.Server
	handler *Handler
	store   cache.Store
}

func newHandler(t testing.TB, cfg HandlerConfig) *Handler {
	t.Helper()
	if cfg.Store == nil {
		cfg.Store = cache.NewDir(cache.DirConfig{Path: t.TempDir()})
	}
	cfg.Tokens, cfg.ReadOnlyTokens = []string{writerToken}, []string{readerToken}
	h, err := NewHandler(cfg)
	require.NoError(t, err)
	return h
}

func newServer(t testing.TB, cfg HandlerConfig) server {
	t.Helper()
	h := newHandler(t, cfg)
	return server{serve(t, h.ServeHTTP), h, h.store}
}

func serve(t testing.TB, h http.HandlerFunc) *httptest.Server {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

func newClient(t testing.TB, url, token string) *Client {
	t.Helper()
	c, err := New(Config{URL: url, Token: token})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// send makes a request by hand and returns the reply with its body.
func (s server) send(t testing.TB, method, path, token string, body io.Reader) (*http.Response, []byte) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, body)
	require.NoError(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	req.Header.Set(headerHolder, "by-hand")
	resp, err := s.Client().Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp, text
}

func (s server) status(t testing.TB, method, path, token string, body []byte) int {
	t.Helper()
	resp, _ := s.send(t, method, path, token, bytes.NewReader(body))
	return resp.StatusCode
}

// A logText collects what several goroutines log.
type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
