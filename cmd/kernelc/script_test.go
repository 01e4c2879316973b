package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) {
	// As a command of testscript, this name would hide the real nvcc on the PATH.
	if filepath.Base(os.Args[0]) == "nvcc" {
		main()
	}
	testscript.Main(m, map[string]func(){"kernelc": main})
}

// TestScripts runs testdata/script/*.txtar with the real compilers, an empty
// cache and no visible GPU.
func TestScripts(t *testing.T) {
	nvcc, nvrtc := testenv.NVCC(t), testenv.NVRTC(t)
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", filepath.Join(env.WorkDir, ".home"))
			env.Setenv("KERNELC_CACHE_DIR", filepath.Join(env.WorkDir, ".cache"))
			env.Setenv("KERNELC_NVCC", nvcc)
			env.Setenv("KERNELC_NVRTC", nvrtc)
			env.Setenv("CUDA_VISIBLE_DEVICES", "")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Condition: condition,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status":  cmdStatus,
			"capture": cmdCapture,
			"gpus": func(ts *testscript.TestScript, _ bool, archs []string) {
				useDriver(t, ts, fakecuda.Config{Archs: archs})
			},
			"tunable": func(ts *testscript.TestScript, _ bool, archs []string) {
				for _, name := range []string{"tunable.cu", "tunable.h"} {
					testenv.WriteFile(t, ts.MkAbs(name), ts.ReadFile(testenv.Testdata(name)))
				}
				useDriver(t, ts, fakecuda.Config{Archs: archs, ExactClock: true}).Emulate(t, ts.ReadFile("tunable.cu"), "add")
			},
			"cuda11": func(ts *testscript.TestScript, _ bool, _ []string) { useDriver(t, ts, fakecuda.Config{Version: 11080}) },
		},
	})
}

// [cgo] holds if the command was built with cgo.
func condition(name string) (bool, error) {
	info, ok := debug.ReadBuildInfo()
	if name != "cgo" || !ok {
		return false, errors.New("cannot tell whether " + name + " holds")
	}
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}), nil
}

// status N PROGRAM ARG... runs a program and checks its exit status.
func cmdStatus(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d, want %s", got, args[0])
	}
}

// capture VARIABLE FIELD keeps the first JSON text of that name in standard output.
func cmdCapture(ts *testscript.TestScript, _ bool, args []string) {
	_, rest, found := strings.Cut(ts.ReadFile("stdout"), `"`+args[1]+`":"`)
	if !found {
		ts.Fatalf("standard output has no %s", args[1])
	}
	text, _, _ := strings.Cut(rest, `"`)
	ts.Setenv(args[0], text)
}

// useDriver gives the commands that follow a stand-in driver.
func useDriver(t *testing.T, ts *testscript.TestScript, cfg fakecuda.Config) *fakecuda.Driver {
	driver := fakecuda.New(t, cfg)
	for _, pair := range driver.Env() {
		name, value, _ := strings.Cut(pair, "=")
		ts.Setenv(name, value)
	}
	return driver
}
