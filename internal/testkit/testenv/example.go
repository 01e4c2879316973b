package testenv

import (
	"os"
	"os/exec"
	"testing"
)

const exampleVariable = "EXAMPLE_MAIN"

// ExampleMain is the TestMain of an example. It lets the test binary serve as the program.
func ExampleMain(m *testing.M, main func()) {
	if os.Getenv(exampleVariable) == "" {
		m.Run()
		return
	}
	main()
}

// ExampleEnv returns the variables that make the test binary the program, with
// the tests' compilers, a new cache and none of the user's settings.
func ExampleEnv(t testing.TB) []string {
	t.Helper()
	return []string{
		exampleVariable + "=1", "KERNELC_CACHE_DIR=" + t.TempDir(), "XDG_CONFIG_HOME=" + t.TempDir(),
		"KERNELC_NVCC=" + NVCC(t), "KERNELC_NVRTC=" + NVRTC(t),
	}
}

// RunExample runs the test binary with env added, and returns all that it printed.
func RunExample(t testing.TB, env []string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}
