package stores

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Valkey is a Valkey server whose default user has the Password.
type Valkey struct {
	Server
	// URL holds the password.
	URL string
}

// NewValkey describes a server with its files in dir, and further options.
func NewValkey(dir string, options ...string) *Valkey {
	v := &Valkey{Server: Server{Addr: FreeAddr(), dir: dir, signal: syscall.SIGKILL}}
	v.URL = "redis://:" + Password + "@" + v.Addr
	host, port, _ := net.SplitHostPort(v.Addr)
	v.argv = append([]string{program("valkey-server"), "--bind", host, "--port", port, "--requirepass", Password, "--save", ""}, options...)
	v.ready = func() error {
		_, err := v.Do("PING")
		return err
	}
	return v
}

// StartValkey runs a server until the test ends.
func StartValkey(t testing.TB, options ...string) *Valkey {
	t.Helper()
	v := NewValkey(t.TempDir(), options...)
	forTest(t, &v.Server)
	return v
}

// Do sends one command on a connection of its own.
func (v *Valkey) Do(command string, args ...any) (any, error) {
	conn, err := redis.Dial("tcp", v.Addr, redis.DialPassword(Password), redis.DialReadTimeout(time.Minute))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Do(command, args...)
}
