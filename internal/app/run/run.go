// Package run starts a program so that its compiles go through kernelc.
//
// It only prepares an environment and replaces the process, so the program keeps
// the process ID, the descriptors, the signals and the launcher's variables. A hook
// that cannot be set up costs a warning, and the program then compiles for itself.
package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/app/jobenv"
	"github.com/kernelc/kernelc/internal/base/shell"
)

// Exec replaces this process by the program that args name, and so returns only if that fails.
func Exec(ctx context.Context, settings config.Settings, args []string) (status int, err error) {
	// The program is the one that the user's own PATH leads to, whatever a hook adds to that.
	path, err := exec.LookPath(args[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		env, faults := Prepare(ctx, settings)
		for _, fault := range faults {
			settings.Logger().Warn("some of the program's compiles will not be cached", "why", fault)
		}
		err = become(env.cached(path), args, env.List)
	}
	status = shell.Status(err)
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		err = cause // the outer errors only repeat the name
	}
	return status, fmt.Errorf("cannot run %s: %w", args[0], err)
}

// Prepare returns this process's environment with every hook that can be set up, and why the others cannot.
// A hook leads one kind of compile to kernelc. It keeps what the user has set, and changes nothing
// that an outer run has set up.
func Prepare(ctx context.Context, settings config.Settings) (*Environment, []error) {
	e := &Environment{settings: settings, List: os.Environ()}
	e.dir = sync.OnceValues(e.findDir)
	e.anchorSettings()
	e.checkJobServer(ctx)
	faults := []error{e.preloadStandIn(ctx), e.hookNVCC()}
	return e, slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

func become(path string, args, env []string) error {
	runtime.LockOSThread() // the mask of signals is a thread's own
	restoreSignals()
	return shell.Exec(path, args, env)
}

// anchorSettings makes the relative paths among kernelc's variables absolute,
// since the program may change its directory before it compiles.
func (e *Environment) anchorSettings() {
	s := e.settings
	for name, path := range map[string]string{"KERNELC_CACHE_DIR": s.CacheDir, "KERNELC_SHARED_DIR": s.SharedDir, "KERNELC_RECORD": s.Record} {
		if typed := e.get(name); typed != "" && path != "" && !strings.HasPrefix(typed, "/") {
			e.set(name, path)
		}
	}
}

// checkJobServer hides the server of kernelcd --job from a program that cannot
// reach it. Each call of the drop-in nvcc would otherwise wait for it anew, and none could warn.
func (e *Environment) checkJobServer(ctx context.Context) {
	s := e.settings
	if len(s.JobURLs) == 0 {
		return
	}
	client, err := remote.New(remote.Config{URL: s.JobURLs[0], OtherURLs: s.JobURLs[1:], Token: s.JobToken, Pin: s.JobPin})
	if err == nil {
		defer client.Close()
		_, err = client.Get(ctx, cache.Key{})
	}
	if err != nil && !errors.Is(err, cache.ErrNotFound) {
		s.Logger().WarnContext(ctx, "going on without the job's server", "error", err)
		e.List = jobenv.Remove(e.List)
	}
}
