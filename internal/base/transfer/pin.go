package transfer

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net"
	"time"

	"github.com/kernelc/kernelc/internal/base/backoff"
)

// headStart is how long each address of a server is tried before the next one joins in.
const headStart = 25 * time.Millisecond

// Pin names a certificate's public key, as curl's --pinnedpubkey does.
func Pin(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return "sha256//" + base64.StdEncoding.EncodeToString(sum[:])
}

// DialPinned returns a TLS connection to the first of the addresses at which a
// server proves that it has the pinned key. The others may lead nowhere, or to
// another machine, which learns nothing. The error is that of the first address.
func DialPinned(ctx context.Context, addresses []string, pin string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	dialer := &tls.Dialer{NetDialer: Dialer(0), Config: pinned(pin)}
	connected, failed := make(chan net.Conn), make(chan struct{}, len(addresses))
	failures := make([]error, len(addresses))
	for i, address := range addresses {
		go func() {
			_ = backoff.Sleep(ctx, time.Duration(i)*headStart) // dialling fails too if ctx has ended
			conn, err := dialer.DialContext(ctx, "tcp", address)
			if err == nil {
				select {
				case connected <- conn:
					return
				case <-ctx.Done():
					err = errors.Join(ctx.Err(), conn.Close())
				}
			}
			failures[i] = err
			failed <- struct{}{}
		}()
	}
	for range addresses {
		select {
		case conn := <-connected:
			return conn, nil
		case <-failed:
		}
	}
	return nil, failures[0]
}

// pinned trusts one key, whatever the names and dates in its certificate.
func pinned(pin string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // the handshake still proves that the server has the certificate's key
		VerifyConnection: func(state tls.ConnectionState) error {
			if Pin(state.PeerCertificates[0]) != pin {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: errors.New("its key is not the pinned one")}
			}
			return nil
		},
	}
}
