package clients

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/standin"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// scratch holds what is built once for all tests.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "kernelc-clients"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

var built sync.Map // of a name to the func() error that makes it

// build makes a file under scratch, once, and returns its path.
func build(t *testing.T, name string, make func(path string) error) string {
	t.Helper()
	path := filepath.Join(scratch, name)
	once, _ := built.LoadOrStore(name, sync.OnceValue(func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return make(path)
	}))
	require.NoError(t, once.(func() error)())
	return path
}

func command(argv ...string) error {
	if text, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", argv, err, text)
	}
	return nil
}

// kernelc is the command as `go install` gives it, with no library beside it.
func kernelc(t *testing.T) string {
	return build(t, "plain/bin/kernelc", func(path string) error {
		for _, dir := range []string{"cmd", "internal", "nvrtc"} { // so that go test notices a change
			_ = filepath.WalkDir(filepath.Join(testenv.Root(), dir), func(path string, _ fs.DirEntry, _ error) error {
				_, err := os.Stat(path)
				return err
			})
		}
		return command("go", "build", "-C", testenv.Root(), "-buildvcs=false", "-o", path, "./cmd/kernelc")
	})
}

const sanitizers = "-fsanitize=address,undefined"

// installed is the command as an archive has it, but with options for its library.
func installed(t *testing.T, name string, options ...string) string {
	plain := kernelc(t)
	build(t, name+"/lib/kernelc/"+standin.FileName(runtime.GOARCH), func(path string) error {
		return standin.Build(context.Background(), path, append([]string{"gcc", "-Wall", "-Wextra", "-Werror"}, options...)...)
	})
	return build(t, name+"/bin/kernelc", func(path string) error { return os.Link(plain, path) })
}

// client builds testdata/client.c with the sanitizers.
func client(t *testing.T, name string, options ...string) string {
	return build(t, name, func(path string) error {
		return command(append([]string{"gcc", "-g", sanitizers, "-pthread", "testdata/client.c", "-o", path}, append(options, "-ldl")...)...)
	})
}

// builtins returns a directory with every release's libnvrtc-builtins. AddressSanitizer
// takes over dlopen, after which NVRTC no longer finds that beside itself.
func builtins(t *testing.T) string {
	files, _ := filepath.Glob(testenv.Root() + "/.tools/*/lib/libnvrtc-builtins.so.*")
	own, _ := filepath.Glob(filepath.Dir(testenv.NVRTC(t)) + "/libnvrtc-builtins.so.*")
	return build(t, "builtins", func(dir string) error {
		err := os.Mkdir(dir, 0o755)
		for _, file := range append(own, files...) {
			_ = os.Symlink(file, filepath.Join(dir, filepath.Base(file))) // some are there twice
		}
		return err
	})
}

// A user has a directory and an empty cache.
type user struct {
	*testing.T
	kernelc, dir string
	env          []string
}

func newUser(t *testing.T, kernelc string) *user {
	t.Parallel()
	u := &user{T: t, kernelc: kernelc, dir: t.TempDir()}
	u.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "KERNELC_CACHE_DIR=" + t.TempDir(), "CUDA_CACHE_DISABLE=1",
		// A container may forbid the tracing that finds leaks, and NVRTC has its own.
		"ASAN_OPTIONS=detect_leaks=0", "UBSAN_OPTIONS=halt_on_error=1", "LD_LIBRARY_PATH=" + builtins(t),
	}
	return u
}

// sanitized returns a user whose stand-in works only in programs that have the sanitizers.
func sanitized(t *testing.T) *user {
	return newUser(t, installed(t, "sanitized", sanitizers, "-fno-sanitize-recover=all"))
}

// with returns the same user with further variables.
func (u *user) with(env ...string) *user {
	return &user{u.T, u.kernelc, u.dir, slices.Concat(u.env, env)}
}

func (u *user) write(name, text string) string {
	return testenv.WriteFile(u, filepath.Join(u.dir, name), text)
}

// exec runs a program that must succeed.
func (u *user) exec(argv ...string) (stdout, stderr string) {
	u.Helper()
	ctx, cancel := context.WithTimeout(u.Context(), 5*time.Minute)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = u.dir, u.env, &out, &errOut, time.Minute
	require.NoError(u, cmd.Run(), "%q\n%s%s", argv, &out, &errOut)
	return out.String(), errOut.String()
}

// plain returns the output of a program that has nothing to complain of.
func (u *user) plain(argv ...string) string {
	u.Helper()
	stdout, stderr := u.exec(argv...)
	require.Empty(u, stderr)
	if internalName.MatchString(stdout) {
		return imageSum.ReplaceAllString(internalName.ReplaceAllString(stdout, "$1"), "$1")
	}
	return stdout
}

// Older releases put a hash and the process ID into every image, so no two are the same.
var (
	internalName = regexp.MustCompile(`\d+(_INTERNAL_\w+?)_[0-9a-f]{8}_\d+`)
	imageSum     = regexp.MustCompile(`(?m)^((?:ptx|cubin|ltoir|nvvm): \d+) [1-9].*`)
)

// run is plain under `kernelc run`.
func (u *user) run(argv ...string) string {
	u.Helper()
	return u.plain(append([]string{u.kernelc, "run"}, argv...)...)
}

// same checks that a program prints the same with kernelc as without, and returns that.
func (u *user) same(argv ...string) string {
	u.Helper()
	want := u.plain(argv...)
	require.Equal(u, want, u.run(argv...))
	return want
}

func (u *user) stats() (stats compiler.Stats) {
	u.Helper()
	require.NoError(u, json.Unmarshal([]byte(u.plain(u.kernelc, "cache", "stats", "--json")), &stats))
	return stats
}

// counts returns what `kernelc cache stats` has counted, as in "compiled 1, hits 2, option 1".
func (u *user) counts() string {
	u.Helper()
	stats := u.stats()
	var hits int64
	for _, n := range stats.Hits {
		hits += n
	}
	var reasons []string
	for reason, n := range stats.PassedOn {
		reasons = append(reasons, fmt.Sprint(", ", reason, " ", n))
	}
	slices.Sort(reasons)
	return fmt.Sprintf("compiled %d, hits %d%s", stats.Compiled, hits, strings.Join(reasons, ""))
}

// nvrtcOf returns the library in an environment under .tools.
func nvrtcOf(t *testing.T, name string) string {
	libraries, _ := filepath.Glob(testenv.Prefix(t, name) + "/lib/libnvrtc.so.[0-9][0-9]")
	require.Len(t, libraries, 1)
	return libraries[0]
}
