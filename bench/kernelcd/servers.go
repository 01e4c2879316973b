package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/internal/testkit/stores"
)

// A lab starts servers with their files in one directory.
type lab struct {
	dir      string
	kernelcd string // the program
	stops    []func()
}

// A contender is a running server.
type contender struct {
	name, url string
	pid       int // of a kernelcd
}

func (l *lab) close() {
	for _, stop := range slices.Backward(l.stops) {
		stop()
	}
	_ = os.RemoveAll(l.dir)
}

func (l *lab) build(ctx context.Context) error {
	l.kernelcd = filepath.Join(l.dir, "kernelcd")
	build := exec.CommandContext(ctx, "go", "build", "-o", l.kernelcd, "github.com/kernelc/kernelc/cmd/kernelcd")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build kernelcd: %w\n%s", err, out)
	}
	return nil
}

func (l *lab) startNginx() (contender, error) {
	path, err := stores.FindNginx()
	if err != nil {
		return contender{}, fmt.Errorf("install nginx: %w", err)
	}
	server, err := stores.StartNginx(path, filepath.Join(l.dir, "nginx"))
	if err != nil {
		return contender{}, err
	}
	l.stops = append(l.stops, server.Kill)
	return contender{name: "nginx", url: server.URL}, nil
}

// startReplica starts a store of the given kind, and a kernelcd in front of it.
func (l *lab) startReplica(ctx context.Context, kind string) (contender, error) {
	var (
		store *stores.Server
		url   string
		env   []string
	)
	switch kind {
	case "redis":
		v := stores.NewValkey(l.dir)
		store, url = &v.Server, v.URL
	case "s3":
		m := stores.NewMinIO(l.dir)
		store, url, env = &m.Server, "s3://"+stores.Bucket, stores.AWSEnv(m.Endpoint)
	default:
		return contender{}, errors.New("-store takes redis or s3")
	}
	stores.IsolateAWS()
	if err := store.Start(); err != nil {
		return contender{}, err
	}
	l.stops = append(l.stops, store.Kill)
	// Otherwise a run could end before the replica began to compare its copies.
	return l.startKernelcd(ctx, "replica", env, "--store", url, "--refresh", "1s")
}

func (l *lab) startKernelcd(ctx context.Context, name string, env []string, args ...string) (contender, error) {
	tokens := filepath.Join(l.dir, name+".tokens")
	if err := os.WriteFile(tokens, []byte(stores.ReadWriteToken), 0o600); err != nil {
		return contender{}, err
	}
	cmd := exec.CommandContext(ctx, l.kernelcd, append(args, "--listen", "127.0.0.1:0", "--dir", filepath.Join(l.dir, name+".dir"), "--token-file", tokens)...)
	cmd.Env = append(os.Environ(), env...)
	log, err := cmd.StderrPipe()
	if err != nil {
		return contender{}, err
	}
	if err := cmd.Start(); err != nil {
		return contender{}, err
	}
	l.stops = append(l.stops, func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	var last string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		last = lines.Text()
		var line struct{ URL string }
		if json.Unmarshal(lines.Bytes(), &line) == nil && line.URL != "" {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return contender{name, line.URL, cmd.Process.Pid}, nil
		}
	}
	return contender{}, fmt.Errorf("kernelcd did not start: %s", last)
}

// memoryOf returns the anonymous memory of a process and of its children.
func memoryOf(pid string) (bytes int64) {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, field, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(field, &bytes)
	bytes <<= 10
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			bytes += memoryOf(child)
		}
	}
	return bytes
}

// watchMemory samples memoryOf a process until the function it
// returns is called for the peak.
func watchMemory(pid int) func() int64 {
	result := make(chan int64)
	go func() {
		var peak int64
		for {
			peak = max(peak, memoryOf(strconv.Itoa(pid)))
			select {
			case result <- peak:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func() int64 { return <-result }
}
