package clients

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestTheDoctorFindsHooksThatWouldNotServe(t *testing.T) {
	home := t.TempDir()
	// Wrong settings spare it the other checks' compiles, and mean nothing to a program's own nvcc.
	u := withToolkit(t).with("HOME="+home, "KERNELC_NVCC=/nonexistent", "KERNELC_NVRTC="+testenv.NVRTC(t))
	report := func(env ...string) string {
		cmd := exec.CommandContext(t.Context(), u.kernelc, "doctor")
		cmd.Env = u.with(env...).env
		out, _ := cmd.Output()
		return string(out)
	}
	assert.Regexp(t, `ok +hooks .*LD_PRELOAD, .*PATH\n +ok +stand-in .*to the cache\n +ok +drop-in .*`+testenv.NVCC(t), report())
	assert.Equal(t, "compiled 0, hits 0", u.counts())
	assert.Regexp(t, `warning stand-in .*to the real library\n.*NVRTC_APPEND_FLAGS is set`, report("NVRTC_APPEND_FLAGS=-DV=1"))

	for _, pattern := range []string{"*.so", "cuda-*/bin/nvcc"} {
		files, _ := filepath.Glob(home + "/.cache/kernelc-run/" + pattern)
		require.NotEmpty(t, files)
		for _, file := range files {
			testenv.WriteScript(t, file, "exit 1")
		}
	}
	assert.Regexp(t, `warning stand-in .*has not preloaded.*\n.*libkernelc-nvrtc.*\n(.*\n)*? +FAULT +drop-in`, report("KERNELC_NVRTC=/nonexistent"))
}
