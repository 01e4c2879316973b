package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/rawfs"
)

// Health is what Probe found out about a Dir's file system.
type Health struct {
	FileSystem string // such as "ext4", "nfs" or "lustre"
	Network    bool
	Free       int64 // bytes available to this user, quotas aside

	// WriteErr is why a record cannot be stored, or nil.
	WriteErr error
	// LockErr is why the file system's locks do not work, or nil. It is nil
	// too when WriteErr prevented the test. Locks that exclude on this host
	// but not across hosts cannot be told from here.
	LockErr error
}

// Probe examines the directory by writing to it, and makes it if need be. It
// fails if the file system cannot be reached or hangs.
func (d *Dir) Probe(ctx context.Context) (Health, error) {
	health, err := watch(ctx, d.watchdog, func(ctx context.Context) (Health, error) {
		fs, free, err := fileSystemAt(d.sys, d.cfg.Path)
		if err != nil {
			return Health{}, err
		}
		h := Health{FileSystem: fs.name, Network: fs.kind == network, Free: free}
		fd, temp, err := d.createTemp()
		if err != nil {
			h.WriteErr = err
			return h, nil
		}
		defer func() { _ = unix.Unlink(temp) }()
		h.LockErr = d.probeLocks(fd, temp)
		h.WriteErr = rawfs.PathError("write", temp, errors.Join(d.writeTemp(ctx, fd, bytes.NewReader(make([]byte, 4096))), d.sys.Close(fd)))
		return h, nil
	}, nil)
	return health, rawfs.PathError("probe", d.cfg.Path, err)
}

func (d *Dir) probeLocks(fd int, path string) error {
	if again, err := d.sys.OpenFile(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL); err == nil {
		d.sys.Discard(again)
		return errors.New("exclusive creation excludes nobody")
	}
	if err := d.sys.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("flock: %w", err)
	}
	other, err := d.sys.OpenFile(path, unix.O_RDWR)
	if err != nil {
		return err
	}
	defer d.sys.Discard(other)
	if d.sys.Flock(other, unix.LOCK_EX|unix.LOCK_NB) == nil {
		return errors.New("flock excludes nobody")
	}
	return nil
}

type fileSystemKind int

const (
	unknownKind fileSystemKind = iota // used as if local, but watched for hangs
	localDisk
	network
)

type fileSystem struct {
	name string
	kind fileSystemKind
}

// fileSystem describes where path is, or would be if it were made.
func fileSystemAt(sys *rawfs.Calls, path string) (fs fileSystem, free int64, err error) {
	var st unix.Statfs_t
	for {
		err = sys.Statfs(path, &st)
		if parent := filepath.Dir(path); rawfs.IsAbsent(err) && parent != path {
			path = parent
		} else if !errors.Is(err, unix.EINTR) {
			return fileSystemOf(uint32(st.Type)), int64(st.Bavail) * st.Bsize, err
		}
	}
}

// fileSystemOf names the f_type of statfs(2).
func fileSystemOf(magic uint32) fileSystem {
	known := map[uint32]fileSystem{
		unix.EXT4_SUPER_MAGIC:      {"ext4", localDisk},
		unix.XFS_SUPER_MAGIC:       {"xfs", localDisk},
		unix.BTRFS_SUPER_MAGIC:     {"btrfs", localDisk},
		unix.F2FS_SUPER_MAGIC:      {"f2fs", localDisk},
		0x2fc12fc1:                 {"zfs", localDisk},
		unix.TMPFS_MAGIC:           {"tmpfs", localDisk},
		unix.RAMFS_MAGIC:           {"ramfs", localDisk},
		unix.OVERLAYFS_SUPER_MAGIC: {"overlay", localDisk},
		unix.SQUASHFS_MAGIC:        {"squashfs", localDisk},
		unix.FUSE_SUPER_MAGIC:      {"fuse", unknownKind}, // a rootless container's root as often as a server
		unix.V9FS_MAGIC:            {"9p", unknownKind},   // likewise, in sandboxes
		unix.NFS_SUPER_MAGIC:       {"nfs", network},
		unix.CIFS_SUPER_MAGIC:      {"smb", network},
		unix.SMB_SUPER_MAGIC:       {"smb", network},
		unix.SMB2_SUPER_MAGIC:      {"smb", network},
		unix.CEPH_SUPER_MAGIC:      {"ceph", network},
		unix.AFS_SUPER_MAGIC:       {"afs", network},
		unix.AFS_FS_MAGIC:          {"afs", network},
		unix.OCFS2_SUPER_MAGIC:     {"ocfs2", network},
		0x0bd00bd0:                 {"lustre", network},
		0x47504653:                 {"gpfs", network},
		0x19830326:                 {"beegfs", network},
		0xaad7aaea:                 {"panfs", network},
		0x01161970:                 {"gfs2", network},
		0x18031977:                 {"wekafs", network},
	}
	if fs, ok := known[magic]; ok {
		return fs
	}
	return fileSystem{fmt.Sprintf("type %#x", magic), unknownKind}
}
