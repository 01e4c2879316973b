package nvrtc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
)

// The files that exist only in a view. Their names are the same in every process,
// so they may appear in diagnostics and debug information.
const (
	viewRoot     = "/.kernelc/"
	headersDir   = viewRoot + "src"
	builtinDir   = viewRoot + "include"
	implicitPath = viewRoot + "implicit.h"
	pchPath      = viewRoot + "prefix.pch"
	definesPath  = viewRoot + "defines.h"
	endPath      = viewRoot + "end.h" // is missing; see split.first
)

// decode returns text as GCC would read it. NVRTC takes a byte order mark for a
// token, and does not end a line at a lone carriage return.
func decode(text []byte) []byte {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if bytes.IndexByte(text, '\r') < 0 {
		return text
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}

// A view is the file system as one compile sees it. Only that compile's thread uses it.
type view struct {
	// ctx hides all files once it ends, which stops a parse at its next #include.
	ctx context.Context
	// dir is the working directory.
	dir   string
	texts map[string][]byte // by absolute path
	blank [1]byte           // stands in for an empty file, since fmemopen needs a byte
	// pch is the file at pchPath, if there is one.
	pch *os.File
	// verbatim shows the files on disk as they are, and hides none.
	verbatim bool
	// With it, the compile uses the heap. zeros is the descriptor of its file of zeros,
	// parsed is what it has taken, and identifiers are those that it had met when it looked for endPath.
	zeros       *int32
	parsed      extent
	identifiers nameSet
	// needsPlain says that a file rules out a precompiled header. Those in systemDirs are trusted more.
	needsPlain bool
	systemDirs []string
	// copied is the part of the header that is in the heap before NVRTC has asked for it.
	copied window
	// keepsHeap spares the next compile the cost of fresh memory.
	keepsHeap bool

	trace trace
	// fault is the first failure to see a file that may be there. NVRTC would
	// take it for absent, and could succeed with other code.
	fault error
}

// guessedSuffix is what NVRTC, unlike gcc, also tries after a name that has none.
// Such files are hidden, so that an include leads only to what it names.
const guessedSuffix = ".stdh"

// hides also covers the names of NVRTC's own texts. It asks for their status in the working
// directory, which would make every hit do the same.
func (v *view) hides(name string) bool {
	return !v.verbatim && (strings.HasSuffix(name, guessedSuffix) || slices.Contains([]string{"__nv_name_map", "__nv_nvrtc_builtin_header.h"}, path.Base(name)))
}

func newView(ctx context.Context, job *cuda.Job, builtins map[string][]byte) *view {
	v := &view{ctx: ctx, dir: cmp.Or(job.Dir, "/"), blank: [1]byte{'\n'}, texts: make(map[string][]byte, len(builtins)+len(job.Headers))}
	if job.File == "" {
		v.dir = headersDir
	}
	for name, text := range builtins {
		v.texts[path.Join(builtinDir, name)] = text
	}
	for name, text := range job.Headers {
		// A copy, since an abandoned compile outlives its caller's right to the text.
		v.texts[path.Join(headersDir, name)] = decode(bytes.Clone(text))
	}
	return v
}

// absolute does not clean the name, since ".." after a link is the kernel's to resolve.
func (v *view) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return v.dir + "/" + name
}

// readFile returns the text of a file as NVRTC can take it, and keeps it alive.
func (v *view) readFile(name string) ([]byte, error) {
	if v.ctx.Err() != nil || v.hides(name) {
		return nil, syscall.ENOENT
	}
	full := v.absolute(name)
	text, ok := v.texts[full]
	if strings.HasPrefix(full, viewRoot) {
		text, ok = v.inMemory(full)
		if !ok {
			return nil, syscall.ENOENT
		}
	} else if !ok {
		var err error
		if text, err = v.readRegular(full); err != nil {
			return nil, err
		}
		v.trace.opened(name, full, text)
		if !v.verbatim {
			text = decode(text)
		}
		v.texts[full] = text
	}
	v.needsPlain = v.needsPlain || v.pch != nil && v.needsPlainCompile(full, text)
	if len(text) == 0 {
		return v.blank[:], nil
	}
	return text, nil
}

// inMemory returns a file under viewRoot, out of which ".." does not lead.
func (v *view) inMemory(full string) ([]byte, bool) {
	full = path.Clean(full)
	text, ok := v.texts[full]
	return text, ok && strings.HasPrefix(full, viewRoot)
}

// readRegular refuses pipes and devices, on which every compile of the process would hang.
func (v *view) readRegular(name string) ([]byte, error) {
	var status unix.Stat_t
	if !sight(&status, v.stat(name, &status)).present {
		return nil, syscall.ENOENT
	}
	text, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.fault = cmp.Or(v.fault, err)
	}
	return text, err
}

// leadsNowhere reports whether an error of stat is an answer, and not a fault that may pass.
func leadsNowhere(err error) bool {
	return slices.Contains([]error{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ENAMETOOLONG}, err)
}

func (v *view) stat(name string, status *unix.Stat_t) error {
	full := v.absolute(name)
	if v.hides(name) || v.pch != nil && isZerosFile(name) {
		return syscall.ENOENT
	}
	if full == pchPath && v.pch != nil {
		err := error(syscall.ENOENT)
		withPath(v.pch, func(path string) { err = unix.Stat(path, status) })
		return err
	}
	if !strings.HasPrefix(full, viewRoot) {
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.Stat(full, status)
		}
		if err != nil && !leadsNowhere(err) {
			v.fault = cmp.Or(v.fault, error(&fs.PathError{Op: "stat", Path: full, Err: err}))
		}
		v.trace.look(full, status, err)
		return err
	}
	text, ok := v.inMemory(full)
	full = path.Clean(full)
	mode := uint32(unix.S_IFREG | 0o444)
	if !ok {
		if full != headersDir && full != builtinDir {
			return syscall.ENOENT
		}
		mode = unix.S_IFDIR | 0o555
	}
	// #pragma once and precompiled headers tell files apart by inode and time.
	inode := fnv.New64a()
	inode.Write([]byte(full))
	*status = unix.Stat_t{Dev: 1, Ino: inode.Sum64(), Nlink: 1, Mode: mode, Size: int64(len(text)), Mtim: unix.Timespec{Sec: 1}}
	return nil
}

// withPath calls use with a path to f that stays valid meanwhile, unless f is closed.
func withPath(f *os.File, use func(path string)) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(fmt.Sprintf("/proc/self/fd/%d", fd)) }) // fails only if closed
	}
}
