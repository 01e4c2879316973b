package remote

import (
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/transfer"
	"github.com/kernelc/kernelc/internal/testkit/stores"
)

// serveTLS starts a server with a key of its own, and returns its URL and its pin.
func serveTLS(t *testing.T, h http.HandlerFunc) (url, pin string) {
	certFile, keyFile, _ := stores.NewCertificate(t)
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	s := httptest.NewUnstartedServer(h)
	s.TLS, s.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{cert}}, log.New(t.Output(), "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s.URL, transfer.Pin(cert.Leaf)
}

func TestOnlyThePinnedServerIsSpokenTo(t *testing.T) {
	right, pin := serveTLS(t, newHandler(t, HandlerConfig{}).ServeHTTP)
	stranger, _ := serveTLS(t, func(http.ResponseWriter, *http.Request) { t.Error("another server got a request") })
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()

	get := func(urls ...string) error {
		c, err := New(Config{URL: urls[0], OtherURLs: urls[1:], Token: writerToken, Pin: pin})
		require.NoError(t, err)
		defer c.Close()
		assert.Nil(t, c.http.Transport.(*http.Transport).Proxy)
		_, err = c.Get(t.Context(), keyOf("k"))
		return err
	}
	assert.ErrorIs(t, get("https://"+silent.Addr().String(), stranger, right), cache.ErrNotFound)
	assert.ErrorContains(t, get(stranger), "not the pinned one")
}

func TestAPinThatWouldProtectNothingIsRefused(t *testing.T) {
	for _, cfg := range []Config{
		{URL: "http://127.0.0.1", Pin: "sha256//AA=="},
		{URL: "https://127.0.0.1", Pin: "AA=="},
		{URL: "https://127.0.0.1", OtherURLs: []string{"https://127.0.0.2"}},
		{URL: "https://127.0.0.1", OtherURLs: []string{"127.0.0.2"}, Pin: "sha256//AA=="},
	} {
		_, err := New(cfg)
		assert.ErrorContains(t, err, "must look like", cfg)
	}
}
