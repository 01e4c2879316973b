// Package dist_test installs what scripts/dist.sh builds.
package dist_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func run(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput()
	require.NoError(t, err, "%q: %s", argv, out)
	return string(out)
}

func only(t *testing.T, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.Len(t, paths, 1, pattern)
	return paths[0]
}

func TestArchivesAndWheelsInstallAllThatRunNeeds(t *testing.T) {
	if !testenv.Long() {
		t.Skip("builds for two architectures; run make campaign")
	}
	const version = "v1.2.0-rc.1-3-gabc"
	python, dir := testenv.Prefix(t, "dist")+"/bin/python", t.TempDir()
	script := filepath.Join(testenv.Root(), "scripts", "dist.sh")
	run(t, script, version, dir+"/dist")
	run(t, script, version, dir+"/again")
	sums := run(t, "cat", dir+"/dist/SHA256SUMS")
	assert.Len(t, strings.Fields(sums), 2*5)
	assert.Equal(t, sums, run(t, "cat", dir+"/again/SHA256SUMS"))

	for name, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		prefix := filepath.Join(dir, "kernelc-"+version+"-linux-"+name)
		run(t, "tar", "-C", dir, "-xzf", filepath.Join(dir, "dist", filepath.Base(prefix)+".tar.gz"))
		for _, path := range []string{only(t, prefix+"/lib/kernelc/*"), prefix + "/bin/kernelc"} {
			file, err := elf.Open(path)
			require.NoError(t, err)
			assert.Equal(t, machine, file.Machine)
			for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
				paths, err := file.DynString(tag)
				require.NoError(t, err)
				assert.Empty(t, paths, tag)
			}
			symbols, err := file.ImportedSymbols()
			require.NoError(t, err)
			for _, symbol := range symbols {
				assert.Regexp(t, `^(|GLIBC_2\.(\d|1[0-7])(\.\d)?)$`, symbol.Version, symbol.Name)
			}
			require.NoError(t, file.Close())
		}
	}
	run(t, python, "-m", "venv", dir+"/venv")
	run(t, dir+"/venv/bin/pip", "install", "--no-index", "--find-links", dir+"/dist", "kernelc==1.2.0rc1+3.gabc")

	for prefix, notices := range map[string]string{
		only(t, dir+"/kernelc-*-amd64"): "/share/doc/kernelc/",
		dir + "/venv":                   "/lib/python*/site-packages/kernelc-*.dist-info/licenses/",
	} {
		assert.Contains(t, run(t, prefix+"/bin/kernelcd", "--version"), version)
		// With no PATH there is no C compiler to build the library.
		preloaded := run(t, "env", "-i", "HOME="+t.TempDir(), "PATH=/nowhere", prefix+"/bin/kernelcd", "--job", "--listen", "127.0.0.1:0",
			prefix+"/bin/kernelc", "run", "/bin/cat", "/proc/self/maps")
		assert.Contains(t, preloaded, only(t, prefix+"/lib/kernelc/*"))
		signals := func(through ...string) string {
			return run(t, slices.Concat([]string{"env", "--ignore-signal=TERM,PIPE,USR1", "--block-signal=INT,CHLD"}, through, []string{"grep", "^Sig[BI]", "/proc/self/status"})...)
		}
		assert.Equal(t, signals(), signals("HOME="+t.TempDir(), prefix+"/bin/kernelc", "run"))
		text, err := os.ReadFile(only(t, prefix+notices+"THIRD-PARTY-NOTICES.txt"))
		require.NoError(t, err)
		assert.Contains(t, string(text), "github.com/dgraph-io/badger/v4@")
		assert.Contains(t, string(text), "github.com/NVIDIA/go-nvml@")
	}

	run(t, dir+"/venv/bin/pip", "uninstall", "--yes", "kernelc")
	assert.NoFileExists(t, dir+"/venv/bin/kernelc")
	assert.NoDirExists(t, dir+"/venv/lib/kernelc")
}
