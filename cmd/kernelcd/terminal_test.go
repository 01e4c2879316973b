package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// newTerminal returns the two ends of a pseudo-terminal.
func newTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = keyboard.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	return keyboard, terminal
}

func TestCtrlCReachesAJobsCommandOnce(t *testing.T) {
	const script = `trap 'echo INT' INT; trap 'exit 5' TERM; echo ready; while kill -0 $PPID; do sleep 0.02; done`
	for name, prefix := range map[string][]string{"in the terminal's group": nil, "in a group of its own": {"setsid"}} {
		t.Run(name, func(t *testing.T) {
			keyboard, terminal := newTerminal(t)
			cmd := jobCommand(t, append(prefix, "sh", "-c", script)...)
			cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			require.NoError(t, stdout.(*os.File).SetReadDeadline(time.Now().Add(time.Minute)))

			lines := bufio.NewReader(stdout)
			line, _ := lines.ReadString('\n')
			require.Equal(t, "ready\n", line)
			// While kernelcd is stopped, only the terminal can signal the command, so two signals cannot merge.
			if prefix == nil {
				require.NoError(t, cmd.Process.Signal(syscall.SIGSTOP))
			}
			_, err = keyboard.WriteString("\x03")
			require.NoError(t, err)
			line, _ = lines.ReadString('\n')
			require.Equal(t, "INT\n", line)

			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			require.NoError(t, cmd.Process.Signal(syscall.SIGCONT))
			rest, _ := io.ReadAll(lines)
			assert.Empty(t, string(rest))
			assert.EqualError(t, cmd.Wait(), "exit status 5")
		})
	}
}

func TestASignalThatComesBeforeAJobsCommandKeepsItFromStarting(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGINT
	status, err := runCommand([]string{"no-such-program"}, nil, signals)
	assert.NoError(t, err)
	assert.Equal(t, 130, status)
}
