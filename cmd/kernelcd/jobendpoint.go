package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"slices"
	"time"
)

// newJobEndpoint gives an address a new certificate, whose key never leaves this process.
func newJobEndpoint(listen string) (endpoint, error) {
	addr, err := resolve(listen)
	if err != nil {
		return endpoint{}, err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return endpoint{}, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "kernelcd --job"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return endpoint{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	cert := new(certificate)
	cert.current.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf})
	return endpoint{addr, cert}, err
}

// reachableURLs lists where other machines may find a listener. It gives addresses,
// as MPI's launchers do, since a node's name often means nothing to the others.
func reachableURLs(listener net.Addr) ([]string, error) {
	at := listener.(*net.TCPAddr).AddrPort()
	if !at.Addr().Unmap().IsUnspecified() {
		return []string{"https://" + listener.String()}, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var hosts []netip.Addr
	for _, device := range interfaces {
		prefixes, err := device.Addrs()
		if err != nil {
			return nil, err
		}
		for _, prefix := range prefixes {
			if p, err := netip.ParsePrefix(prefix.String()); err == nil && p.Addr().IsGlobalUnicast() && device.Flags&net.FlagUp != 0 {
				hosts = append(hosts, p.Addr())
			}
		}
	}
	if len(hosts) == 0 {
		hosts = append(hosts, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	// IPv4 goes first, since it is the one that clusters route.
	slices.SortStableFunc(hosts, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	var urls []string
	for _, host := range hosts {
		urls = append(urls, "https://"+netip.AddrPortFrom(host, at.Port()).String())
	}
	return urls, nil
}
