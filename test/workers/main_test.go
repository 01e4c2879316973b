// Package workers tests NVRTC's worker processes, and the precompiled headers that they share.
package workers

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// role makes the test binary a program that compiles its first argument and logs to standard output.
const role = "KERNELC_TEST_ROLE"

func TestMain(m *testing.M) {
	if os.Getenv(role) != "without offer" {
		compiler.OfferWorker()
	}
	if os.Getenv(role) == "" {
		m.Run()
		return
	}
	c, err := compiler.New(compiler.Config{CacheDir: os.Args[2], NVRTC: os.Args[3], Logger: slog.New(slog.NewTextHandler(os.Stdout, debug))})
	if err == nil {
		_, err = c.Compile(context.Background(), kernel(os.Args[1]))
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

var debug = &slog.HandlerOptions{Level: slog.LevelDebug}

const small = `extern "C" __global__ void k(int* p) { *p = VALUE; }` + "\n"

// endlessSource expands 2^40 macros, in little memory.
func endlessSource() string {
	source := []byte("#define X0 +1\n")
	for i := range 40 {
		source = fmt.Appendf(source, "#define X%d X%d X%[2]d\n", i+1, i)
	}
	return string(source) + "#if X40\n#endif\n"
}

func kernel(source string, defines ...string) compiler.Request {
	return compiler.Request{Source: source, Name: "k.cu", Arch: "sm_90", Backend: compiler.NVRTC, Defines: defines}
}

func valued(source string, value int) compiler.Request {
	return kernel(source, fmt.Sprint("VALUE=", value))
}

// A program stands for one process that uses kernelc.
type program struct {
	*compiler.Compiler
	t   *testing.T
	log *testenv.Journal
}

func start(t *testing.T, cfg compiler.Config) *program {
	t.Helper()
	p := &program{t: t, log: new(testenv.Journal)}
	if cfg.CacheDir == "" {
		cfg.CacheDir = t.TempDir()
	}
	if cfg.NVRTC == "" {
		cfg.NVRTC = testenv.NVRTC(t)
	}
	cfg.Logger = slog.New(slog.NewTextHandler(p.log, debug))
	var err error
	p.Compiler, err = compiler.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

func (p *program) all(requests ...compiler.Request) (artifacts []*compiler.Artifact) {
	p.t.Helper()
	for _, r := range p.CompileAll(p.t.Context(), compiler.Batch{Requests: requests}) {
		require.NoError(p.t, r.Err)
		artifacts = append(artifacts, r.Artifact)
	}
	return artifacts
}

func (p *program) count(message string) int { return strings.Count(p.log.String(), message) }

const (
	made = `msg="precompiled headers" `
	used = "used a precompiled header"
)

func workersIn(log string) (pids []int) {
	for _, match := range regexp.MustCompile(`started a worker.* pid=(\d+)`).FindAllStringSubmatch(log, -1) {
		pid, _ := strconv.Atoi(match[1])
		pids = append(pids, pid)
	}
	return pids
}

// busyWorker waits until the first worker in a log has spent half a second on its task.
func busyWorker(t *testing.T, log *testenv.Journal) (pid int) {
	t.Helper()
	require.Eventually(t, func() bool {
		pids := workersIn(log.String())
		if len(pids) == 0 {
			return false
		}
		pid = pids[0]
		fields := status(pid)
		ticks, _ := strconv.Atoi(append(fields, make([]string, 12)...)[11])
		return ticks > 50
	}, 2*time.Minute, 10*time.Millisecond)
	return pid
}

// status returns the fields of /proc/PID/stat after the name.
func status(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	return strings.Fields(rest)
}

func requireGone(t *testing.T, pid int) {
	t.Helper()
	require.Eventually(t, func() bool {
		fields := status(pid)
		return len(fields) == 0 || fields[0] == "Z"
	}, time.Minute, 10*time.Millisecond)
}

// writeHeavy writes a header that counts as heavy, but is quick to parse.
func writeHeavy(t *testing.T, dir string, base int) {
	testenv.WriteFile(t, filepath.Join(dir, "cute/heavy.h"),
		fmt.Sprintf("__device__ inline int base() { return %d; }\n", base)+strings.Repeat("// padding padding padding padding\n", 32000))
}

// heavy returns a request whose PTX holds the sum of value and the header's base.
func heavy(dir string, value int) compiler.Request {
	r := valued("#include <cute/heavy.h>\n"+strings.Replace(small, "VALUE", "base() + VALUE", 1), value)
	r.Include, r.Emit = []string{dir}, compiler.PTX
	return r
}
