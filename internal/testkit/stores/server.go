// Package stores runs private MinIO, Valkey and nginx servers on loopback, for tests
// and benchmarks. Their credentials are fixed, and they ask no other host for anything.
package stores

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// The credentials of every MinIO and Valkey.
const (
	User     = "secret-user"
	Password = "secret-password"
)

// A Server is a process that can be killed and started again, with its address and its files.
type Server struct {
	Addr string

	dir       string
	argv, env []string
	ready     func() error
	signal    syscall.Signal // that ends it
	cmd       *exec.Cmd
	exited    chan struct{}
}

// FreeAddr returns an address on loopback. Its port is below those that outgoing
// connections get, so that it is still free when a server starts again.
func FreeAddr() string {
	for {
		addr := fmt.Sprint("127.0.0.1:", 10_000+rand.N(20_000))
		if l, err := net.Listen("tcp", addr); err == nil && l.Close() == nil {
			return addr
		}
	}
}

// program returns the path of a program that scripts/tools.sh has installed.
func program(name string) string {
	return filepath.Join(testenv.Root(), ".tools", "stores", "bin", name)
}

// forTest starts a server that ends with the test.
func forTest(t testing.TB, s *Server) {
	t.Helper()
	testenv.Prefix(t, "stores")
	require.NoError(t, s.Start())
	t.Cleanup(s.Kill)
}

// Start runs the server, and returns once it answers.
func (s *Server) Start() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := exec.Command(s.argv[0], s.argv[1:]...), make(chan struct{})
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, append([]string{"HOME=" + s.dir}, s.env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: s.signal}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w; run scripts/tools.sh stores", err)
	}
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for limit := time.After(2 * time.Minute); ; {
		err := s.ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-limit:
			s.Kill()
		}
		said, _ := os.ReadFile(log.Name())
		return errors.Join(fmt.Errorf("%s did not start: %s", s.argv[0], said), err)
	}
}

// Kill ends the server without warning.
func (s *Server) Kill() {
	_ = s.cmd.Process.Signal(s.signal)
	<-s.exited
}

// Freeze stops the server until thaw is called. Its connections stay open.
func (s *Server) Freeze() (thaw func()) {
	_ = s.cmd.Process.Signal(syscall.SIGSTOP)
	// The signal stops the threads a moment later.
	var info unix.Siginfo
	_ = unix.Waitid(unix.P_PID, s.cmd.Process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	return func() { _ = s.cmd.Process.Signal(syscall.SIGCONT) }
}
