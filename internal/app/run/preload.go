package run

import (
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/internal/app/notes"
	"github.com/kernelc/kernelc/internal/app/standin"
	"github.com/kernelc/kernelc/internal/base/atomicfile"
)

// buildWait is far more than the second that building the stand-in takes.
const buildWait = time.Minute

// anyLinkOrder lets a program with gcc's AddressSanitizer start behind a preloaded library.
// The stand-in makes it the default too, but a program may have defaults of its own.
const anyLinkOrder = "verify_asan_link_order=0"

// preloadStandIn adds the stand-in for libnvrtc to the end of LD_PRELOAD, so that the
// user's own libraries keep their precedence.
func (e *Environment) preloadStandIn(ctx context.Context) error {
	preloads := strings.FieldsFunc(e.get("LD_PRELOAD"), func(r rune) bool { return r == ' ' || r == ':' })
	// An outer run may have been on another node, whose files this one lacks.
	if i := slices.IndexFunc(preloads, standin.IsLibrary); i >= 0 && exists(preloads[i]) && exists(e.get(standin.Variable)) {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	library, err := e.standInLibrary(ctx, self)
	if err != nil {
		return err
	}
	e.set("LD_PRELOAD", strings.Join(append(slices.DeleteFunc(preloads, standin.IsLibrary), library), ":"))
	e.set(standin.Variable, self)
	if options := e.get("ASAN_OPTIONS"); !strings.Contains(options, anyLinkOrder) {
		e.set("ASAN_OPTIONS", strings.TrimSuffix(anyLinkOrder+":"+options, ":"))
	}
	return nil
}

// standInLibrary returns the library that came with kernelc, or else one that is built on first use.
func (e *Environment) standInLibrary(ctx context.Context, self string) (string, error) {
	shipped := standin.Shipped(self)
	if shipped != "" && !strings.ContainsAny(shipped, listSeparators) {
		return shipped, nil
	}
	dir, err := e.dir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, standin.FileName(runtime.GOARCH))
	if exists(path) {
		return path, nil
	}

	ctx, cancel := context.WithTimeout(ctx, buildWait)
	defer cancel()
	unlock, err := notes.New(e.settings.CacheDir, e.settings.LockWait).Lock(ctx, sha256.Sum256([]byte(path)))
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(path) {
		return path, nil
	}
	if shipped != "" { // but its own path cannot go into LD_PRELOAD
		library, err := os.ReadFile(shipped)
		if err != nil {
			return "", err
		}
		return path, atomicfile.WriteBytes(path, library)
	}
	cc, err := standin.FindCompiler()
	if err != nil {
		return "", err
	}
	return path, standin.Build(ctx, path, cc)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
