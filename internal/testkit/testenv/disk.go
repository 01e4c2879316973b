package testenv

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Disk is a small file system of one test.
type Disk struct{ Root string }

// SmallDisk mounts a tmpfs in a namespace of its own, which needs no root where
// users may make namespaces. Other processes reach it through /proc.
func SmallDisk(t testing.TB, mebibytes int) Disk {
	t.Helper()
	const script = `mount -t tmpfs -o "size=$2m,nr_inodes=300" tmpfs "$1" && echo && read -r end`
	dir := t.TempDir()
	for _, namespaces := range []string{"-rm", "-m"} {
		cmd := exec.Command("unshare", namespaces, "sh", "-c", script, "disk", dir, fmt.Sprint(mebibytes))
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		if cmd.Start() != nil {
			break
		}
		t.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
		if _, err := bufio.NewReader(stdout).ReadByte(); err == nil {
			return Disk{fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, dir)}
		}
	}
	Missing(t, "unshare with user namespaces")
	return Disk{}
}

// Free returns the bytes that are left.
func (d Disk) Free(t testing.TB) int64 {
	var stat syscall.Statfs_t
	require.NoError(t, syscall.Statfs(d.Root, &stat))
	return int64(stat.Bavail) * stat.Bsize
}

// Fill takes all the space that is left, as another program might.
func (d Disk) Fill(t testing.TB) (free func()) {
	f, err := os.CreateTemp(d.Root, "filler")
	require.NoError(t, err)
	defer f.Close()
	for end, left := int64(0), d.Free(t); left > 0; left = d.Free(t) {
		// It fails if someone else has written since the look.
		if step := max(left/2, 4096); syscall.Fallocate(int(f.Fd()), 0, end, step) == nil {
			end += step
		}
	}
	return func() { require.NoError(t, os.Remove(f.Name())) }
}

// FillInodes makes empty files until there can be no more.
func (d Disk) FillInodes(t testing.TB) (free func()) {
	dir, err := os.MkdirTemp(d.Root, "filler")
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	return func() { require.NoError(t, os.RemoveAll(dir)) }
}
