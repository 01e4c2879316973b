package standin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/notes"
	"github.com/kernelc/kernelc/internal/base/spawn"
)

// pulse is how often the library hears that its compile goes on.
const pulse = time.Second

// Serve answers the library that started this process, until the program closes
// the socket control. It takes the process for its own.
func Serve(ctx context.Context, control int, cfg compiler.Config) error {
	letGo()
	cfg.MemorySize = -1 // programs keep what they have compiled
	if record := cfg.Record; record != nil {
		cfg.Record = func(req compiler.Request) error { return record(recordable(req)) }
	}
	c, err := compiler.New(cfg)
	if err != nil {
		return err
	}
	s := &server{compiler: c, log: cfg.Logger, notes: notes.New(cfg.CacheDir, cfg.LockWait)}

	ctx, cancel := context.WithCancel(ctx)
	var calls sync.WaitGroup
	socket, err := accept(control)
	for ; err == nil; socket, err = accept(control) {
		call := socket
		calls.Go(func() { s.converse(ctx, call) })
	}
	cancel()
	calls.Wait()
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, c.Close())
}

// letGo gives up what this process has inherited from the program: its directory, and
// descriptors such as that of a pipe, whose reader would otherwise never see the end.
func letGo() {
	for _, fd := range spawn.Inheritable() {
		_ = unix.Close(fd)
	}
	_ = os.Chdir("/") // requests name their own
}

// accept returns the next socket that is sent over control.
func accept(control int) (*os.File, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	n, size, _, _, err := unix.Recvmsg(control, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	switch {
	case errors.Is(err, unix.EINTR):
		return accept(control)
	case err != nil:
		return nil, fmt.Errorf("this command is only for the library that `kernelc run` preloads: %w", err)
	case n == 0:
		return nil, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(rights[:size])
	if err != nil || len(messages) != 1 {
		return nil, errProtocol
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return nil, errProtocol
	}
	_ = unix.SetNonblock(fds[0], true) // so that it can have a deadline
	return os.NewFile(uintptr(fds[0]), "call"), nil
}

// converse answers one request. If the socket fails, the library has given up on it.
func (s *server) converse(ctx context.Context, socket *os.File) {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	data, err := io.ReadAll(socket)
	if err != nil {
		return
	}
	replies := make(chan *reply)
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(func() { s.answer(ctx, data, func(r *reply) { replies <- r }) })
	for ticks := time.Tick(pulse); ; {
		select {
		case <-ticks:
			_, _ = socket.Write([]byte{0})
		case r := <-replies:
			_, _ = socket.Write(r.encode())
			_ = socket.Close() // which ends the reply
			return
		}
	}
}
