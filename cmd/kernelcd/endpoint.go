package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"
)

// An endpoint is an address on which it is safe to listen.
type endpoint struct {
	addr *net.TCPAddr
	cert *certificate // nil for plain HTTP
}

// resolve looks a name up once, so that the address checked is the one used.
func resolve(listen string) (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", listen)
	if err != nil {
		return nil, fmt.Errorf("--listen takes HOST:PORT: %w", err)
	}
	return addr, nil
}

func newEndpoint(opts options) (endpoint, error) {
	addr, err := resolve(opts.listen)
	if err != nil {
		return endpoint{}, err
	}
	if opts.tlsCert != "" {
		cert := &certificate{chainFile: opts.tlsCert, keyFile: opts.tlsKey}
		return endpoint{addr, cert}, cert.load()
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
	if e.cert != nil {
		return tls.NewListener(l, e.cert.config()), "https://" + l.Addr().String(), nil
	}
	return l, "http://" + l.Addr().String(), nil
}

// A certificate is a pair of files that can be read again while the server runs.
type certificate struct {
	chainFile, keyFile string
	current            atomic.Pointer[tls.Certificate]
}

func (c *certificate) load() error {
	cert, err := tls.LoadX509KeyPair(c.chainFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("cannot use --tls-cert and --tls-key: %w", err)
	}
	c.current.Store(&cert)
	return nil
}

func (c *certificate) config() *tls.Config {
	return &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
		MinVersion:     tls.VersionTLS12,
	}
}
