// Package standin lets another program's NVRTC compile through the cache. It has two
// halves: a C library that `kernelc run` preloads, whose source is in the directory c,
// and [Serve], which answers that library from a process of its own.
//
// The program gets what its own NVRTC would have given. Whatever kernelc does not
// understand, or fails at, the real library does.
package standin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

//go:embed c
var source embed.FS

// Variable names the kernelc that the library starts.
const Variable = "KERNELC_RUN"

const stem = "libkernelc-nvrtc-"

// flags link the library against no symbol of this machine's C library, so that it
// loads under older ones too. libdl.so.2 brings in the rest on all of them.
const flags = `-std=gnu11 -O2 -fPIC -shared -fvisibility=hidden -fno-stack-protector -U_FORTIFY_SOURCE -s
	-nostdlib -Wl,--version-script=versions.map bind.c helper.c program.c wire.c -Wl,--no-as-needed -l:libdl.so.2`

// FileName returns the library's name for a GOARCH. It changes with the source.
func FileName(arch string) string {
	sum := sha256.New()
	sum.Write([]byte(flags))
	files, _ := fs.Glob(source, "c/*") // embedded, so neither call can fail
	for _, name := range files {
		text, _ := source.ReadFile(name)
		sum.Write(text)
	}
	return fmt.Sprintf("%s%s-%x.so", stem, arch, sum.Sum(nil)[:6])
}

// IsLibrary reports whether a path names the library of any version of kernelc.
func IsLibrary(path string) bool { return strings.HasPrefix(filepath.Base(path), stem) }

// Shipped returns the library that was installed with the kernelc at a path, or "".
func Shipped(kernelc string) string {
	path := filepath.Join(filepath.Dir(kernelc), "../lib/kernelc", FileName(runtime.GOARCH))
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

// ErrNoCompiler is returned by FindCompiler.
var ErrNoCompiler = errors.New("this kernelc came without its stand-in for libnvrtc, and there is no cc, gcc or clang on the PATH to build it; " +
	"install one, or kernelc's archive or wheel")

// FindCompiler returns a C compiler from the PATH.
func FindCompiler() (string, error) {
	for _, name := range []string{"cc", "gcc", "clang"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ErrNoCompiler
}

// Build compiles the library into a file, unless that exists by then. Other processes
// may have loaded it, so it is never replaced. cc is a compiler and any options of its own.
func Build(ctx context.Context, path string, cc ...string) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, source); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, cc[0], slices.Concat(strings.Fields(flags), cc[1:], []string{"-o", "../built"})...)
	cmd.Dir = filepath.Join(dir, "c")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s could not build the stand-in for libnvrtc: %w\n%s", cc[0], err, bytes.TrimSpace(output))
	}
	built, err := os.Open(filepath.Join(dir, "built"))
	if err != nil {
		return err
	}
	defer built.Close()
	if err := built.Sync(); err != nil { // a torn library would crash every program
		return err
	}
	if err := os.Link(built.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
