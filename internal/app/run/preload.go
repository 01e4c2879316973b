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
func preloadStandIn(ctx context.Context, env *Environment) error {
	preloads := strings.FieldsFunc(env.Get("LD_PRELOAD"), func(r rune) bool { return r == ' ' || r == ':' })
	// An outer run may have been on another node, whose files this one lacks.
	if i := slices.IndexFunc(preloads, standin.IsLibrary); i >= 0 && exists(preloads[i]) && exists(env.Get(standin.Variable)) {
		return nil
	}
	self, err := env.Self()
	if err != nil {
		return err
	}
	library, err := standInLibrary(ctx, env, self)
	if err != nil {
		return err
	}
	env.Set("LD_PRELOAD", strings.Join(append(slices.DeleteFunc(preloads, standin.IsLibrary), library), ":"))
	env.Set(standin.Variable, self)
	if options := env.Get("ASAN_OPTIONS"); !strings.Contains(options, anyLinkOrder) {
		env.Set("ASAN_OPTIONS", strings.TrimSuffix(anyLinkOrder+":"+options, ":"))
	}
	return nil
}

// standInLibrary returns the library that came with kernelc, or else one that is built on first use.
func standInLibrary(ctx context.Context, env *Environment, self string) (string, error) {
	shipped := standin.Shipped(self)
	if shipped != "" && !strings.ContainsAny(shipped, listSeparators) {
		return shipped, nil
	}
	dir, err := env.Dir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, standin.FileName(runtime.GOARCH))
	if exists(path) {
		return path, nil
	}

	ctx, cancel := context.WithTimeout(ctx, buildWait)
	defer cancel()
	unlock, err := notes.New(env.Settings.CacheDir, env.Settings.LockWait).Lock(ctx, sha256.Sum256([]byte(path)))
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
