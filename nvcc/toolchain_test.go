package nvcc

import (
	"crypto/sha256"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func link(t *testing.T, target, path string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.Symlink(target, path))
	return path
}

// identity is what a cache key would be made of.
func identity(toolchain *Toolchain) []string {
	all := append([]string{toolchain.Version}, toolchain.Settings...)
	for _, p := range toolchain.Programs {
		all = append(all, p.Role+" "+paths.Physical(p.Path))
	}
	return all
}

func fingerprint(t *testing.T, path string, env ...string) string {
	t.Helper()
	r, err := Resolve(t.Context(), path, environ(env...), nil)
	require.NoError(t, err)
	return r.Fingerprint
}

func TestFindLooksInOrderAndPassesOverKernelc(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	script := func(path string) string { return testenv.WriteScript(t, filepath.Join(dir, path), "") }
	home, cudaPath, onPath, caller := script("home/bin/nvcc"), script("path/bin/nvcc"), script("bin/nvcc"), script("caller/nvcc")
	self, err := os.Executable()
	require.NoError(t, err)
	dropIn := link(t, self, dir+"/self/nvcc")
	link(t, script("kernelc"), dir+"/other/nvcc")
	testenv.WriteFile(t, dir+"/text/nvcc", "")
	env := []string{
		callersVariable + "=" + caller,
		"PATH=" + strings.Join([]string{".", dir + "/self", dir + "/other", dir + "/text", dir + "/caller", dir + "/bin"}, ":"),
	}
	for _, c := range []struct{ variable, want string }{
		{"CUDA_HOME=" + dir + "/absent", onPath}, {"CUDA_PATH=" + dir + "/path", cudaPath}, {"CUDA_HOME=" + dir + "/home", home},
	} {
		env = append(env, c.variable)
		found, err := Find("", env)
		require.NoError(t, err)
		assert.Equal(t, c.want, found)
	}
	for named, want := range map[string]string{cudaPath: cudaPath, "nvcc": onPath} {
		found, err := Find(named, env)
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	for _, wrong := range []string{dir + "/absent", dir, dir + "/text/nvcc", dropIn, "nvcc-99"} {
		_, err := Find(wrong, env)
		require.ErrorContains(t, err, wrong)
		assert.NotErrorIs(t, err, ErrNotFound, "a wrong setting must not fall back on NVRTC")
	}
	if checkExecutable(defaultToolkit+"/bin/nvcc") != nil {
		_, err = Find("", []string{"PATH=" + dir + "/self"})
		require.ErrorIs(t, err, ErrNotFound)
		assert.ErrorContains(t, err, "set KERNELC_NVCC")
	}
}

func TestEnvironKeepsOnlyWhatUsersNeed(t *testing.T) {
	t.Parallel()
	env := []string{
		"SLURM_JOB_ID=7", "HOME=/home/a", "INCLUDES=-DV=2", "LD_PRELOAD=x.so", "LC_ALL=de_DE", "CPATH=old", "CPATH=a::b",
		"PATH=.:/bin:", "CUDA_HOME=/cuda", "NVCC_CCBIN=", "CUDA_VISIBLE_DEVICES=1",
	}
	assert.Equal(t, []string{"CPATH=a::b", "CUDA_HOME=/cuda", "LC_ALL=C", "PATH=/bin"}, Environ(env))
	assert.Equal(t, []string{"CPATH=a::b"}, Keyed(env))
	plain, system := SearchDirs(env)
	assert.Equal(t, []string{"a", ".", "b"}, plain)
	assert.Empty(t, system)
}

func TestSearchKeyFollowsTheHostCompilerAndNotThePath(t *testing.T) {
	t.Parallel()
	path, dir := testenv.NVCC(t), t.TempDir()
	longer := []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "TMPDIR=" + dir}
	before := SearchKey(path, environ(), nil)
	assert.Equal(t, before, SearchKey(path, longer, nil))
	assert.NotEqual(t, before, SearchKey(path, environ("NVCC_CCBIN=g++"), nil))
	assert.NotEqual(t, before, SearchKey(path, environ(), HostOptions([]string{"-O3", "--compiler-bindir=g++"})))
	testenv.WriteScript(t, dir+"/gcc", "")
	assert.NotEqual(t, before, SearchKey(path, longer, nil))
}

func TestIdentifyNamesWhatReallyRuns(t *testing.T) {
	t.Parallel()
	eachToolkit(t, func(t *testing.T, toolchain *Toolchain) {
		said, err := exec.CommandContext(t.Context(), toolchain.Path, "--version").Output()
		require.NoError(t, err)
		assert.Contains(t, string(said), ", V"+toolchain.Version+"\n")
		var roles []string
		for _, p := range toolchain.Programs {
			roles = append(roles, p.Role)
			assert.FileExists(t, p.Path)
		}
		assert.ElementsMatch(t, []string{"nvcc", "cicc", "ptxas", "fatbinary", "libdevice", "host compiler", "cc1plus"}, roles)
		assert.Subset(t, toolchain.Archs, []string{"sm_80", "sm_90a", "sm_100f"})
		assert.FileExists(t, toolchain.IncludeDirs[toolchain.SystemFrom-1]+"/cuda_runtime.h")
		assert.Contains(t, toolchain.Forced, "cuda_runtime.h")
		assert.NotContains(t, strings.Join(toolchain.Settings, " "), filepath.Dir(toolchain.Path))
		assert.False(t, toolchain.Scripted)

		text, err := json.Marshal(identify(t, toolchain.Path, "TMPDIR="+t.TempDir(), "CPATH="+t.TempDir()))
		require.NoError(t, err)
		var again Toolchain
		require.NoError(t, json.Unmarshal(text, &again))
		assert.Equal(t, *toolchain, again)
	})
}

func TestLinksAndNoisyWrappersHaveTheIdentityOfTheRealNVCC(t *testing.T) {
	t.Parallel()
	want, dir := identity(realToolchain(t)), t.TempDir()
	gcc, err := exec.LookPath("gcc")
	require.NoError(t, err)
	hostWrapper := testenv.WriteScript(t, dir+"/host/gcc", `exec `+gcc+` "$@"`)
	for name, path := range map[string]string{
		"link to nvcc":      link(t, testenv.NVCC(t), dir+"/bin/nvcc"),
		"link to toolkit":   link(t, testenv.Toolkit(t), dir+"/cuda") + "/bin/nvcc",
		"silent --version":  wrapper(t, `[ "$1" = --version ] && exit 0`),
		"failing --version": wrapper(t, `[ "$1" = --version ] && exit 1`),
		"banner":            wrapper(t, `printf 'Cuda compilation tools, release 9.9, V9.9.9\n\377\376 warning: old' | tee /dev/stderr`),
		"output lost once":  wrapper(t, `[ -e "$0.seen" ] || { : >"$0.seen"; exit 0; }`),
		"late output":       wrapper(t, `text=$("$real" "$@" 2>&1); { sleep 0.2; printf '%s\n' "$text"; } & exit 0`),
		"wrapped host":      wrapper(t, `PATH=`+filepath.Dir(hostWrapper)+`:$PATH`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			toolchain := identify(t, path)
			assert.Equal(t, want, identity(toolchain))
			assert.Equal(t, !strings.HasPrefix(name, "link"), toolchain.Scripted)
			assert.Contains(t, toolchain.Watch, path)
			compile(t, toolchain, textJob(t, cuda.Preprocessed, saxpy))
		})
	}
}

func TestAnUnidentifiableNVCCIsAnErrorThatShowsTheEvidence(t *testing.T) {
	t.Parallel()
	for body, evidence := range map[string][]string{
		"exit 0":                       {"exit status 0", "(no output)"},
		"echo licence expired; exit 7": {"exit status 7", "licence expired"},
		"set -- -ccbin /absent \"$@\"": {"absent: No such file", "NVCC_CCBIN"},
	} {
		path := wrapper(t, body)
		_, err := Identify(t.Context(), path, environ(), nil)
		var e *cuda.ToolchainError
		require.ErrorAs(t, err, &e)
		for _, text := range append(evidence, path+" --dryrun") {
			assert.ErrorContains(t, e, text)
		}
	}
}

func TestWhatAWrapperAddsIsInTheIdentity(t *testing.T) {
	t.Parallel()
	bare := identity(realToolchain(t))
	host := testenv.WriteScript(t, t.TempDir()+"/g++", `exec gcc -DV=2 "$@"`)
	for _, body := range []string{
		`set -- "$@" -DV=2`, `export NVCC_APPEND_FLAGS=--use_fast_math`, `export PTXAS_FLAGS=-O1`, `export CPATH=/usr`,
		`export NVCC_CCBIN=` + host, `[ "$1" = -cubin ] && set -- "$@" -DV=2`, `[ "$1" = --dryrun ] || export NVCC_APPEND_FLAGS=-ftz=true`,
	} {
		assert.NotEqual(t, bare, identity(identify(t, wrapper(t, body))), body)
	}
}

func TestAWrapperMayChooseItsToolkitByCUDAHome(t *testing.T) {
	t.Parallel()
	path := wrapper(t, `real=$CUDA_HOME/bin/nvcc`)
	older, newer := "CUDA_HOME="+testenv.Prefix(t, "cuda12"), "CUDA_HOME="+testenv.Toolkit(t)
	toolchain := identify(t, path, older)
	assert.True(t, strings.HasPrefix(toolchain.Version, "12."), toolchain.Version)
	assert.Equal(t, toolchain.Fingerprint, fingerprint(t, path, older))
	assert.NotEqual(t, toolchain.Fingerprint, fingerprint(t, path, newer))
	_, err := toolchain.Compile(t.Context(), environ(newer), textJob(t, cuda.Preprocessed, saxpy))
	assert.ErrorIs(t, err, ErrSwitched)
}

func TestAWrapperThatChangesItsOptionsIsNoticed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after string }{
		"added": {"", "--use_fast_math"}, "changed": {"-DV=1", "-DV=2"}, "dropped": {"-DV=1", ""}, "host": {"-DV=1", "-DV=2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flags := testenv.WriteFile(t, t.TempDir()+"/flags", c.before)
			path := wrapper(t, `set -- "$@" $(cat `+flags+`)`)
			var env []string
			if name == "host" {
				path = testenv.NVCC(t)
				env = []string{"NVCC_CCBIN=" + testenv.WriteScript(t, t.TempDir()+"/g++", `exec gcc $(cat `+flags+`) "$@"`)}
			}
			toolchain := identify(t, path, env...)
			require.True(t, toolchain.Scripted)
			testenv.WriteFile(t, flags, c.after)
			assert.NotEqual(t, toolchain.Fingerprint, fingerprint(t, path, env...))
			_, err := toolchain.Compile(t.Context(), environ(env...), textJob(t, cuda.Cubin, saxpy))
			assert.ErrorIs(t, err, ErrSwitched)
		})
	}
}

func TestALinkToCCacheIsAWrapperOfTheHostCompiler(t *testing.T) {
	t.Parallel()
	front, next := t.TempDir(), t.TempDir()
	link(t, testenv.Program(t, "peers", "ccache"), front+"/gcc")
	path := "PATH=" + front + ":" + next + ":" + os.Getenv("PATH")
	toolchain := identify(t, testenv.NVCC(t), path)
	require.True(t, toolchain.Scripted)
	gcc, err := exec.LookPath("gcc")
	require.NoError(t, err)
	testenv.WriteScript(t, next+"/gcc", "exec "+gcc+` -DV=2 "$@"`)
	assert.NotEqual(t, toolchain.Fingerprint, fingerprint(t, toolchain.Path, path))
}

func TestAPtxasFromThePathIsLookedUpAgain(t *testing.T) {
	t.Parallel()
	path, first := shadowToolkit(t, "other", ""), t.TempDir()
	env := "PATH=" + first + ":" + testenv.Toolkit(t) + "/bin:" + os.Getenv("PATH")
	toolchain := identify(t, path, env)
	require.True(t, toolchain.Scripted)
	testenv.WriteScript(t, first+"/ptxas", "")
	assert.NotEqual(t, toolchain.Fingerprint, fingerprint(t, path, env))
}

func TestOneCompileIsOneCallAndNoProbeLooksLikeOne(t *testing.T) {
	t.Parallel()
	path := wrapper(t, `echo "$*" >>"$0.log"`)
	toolchain := identify(t, path)
	assert.NotRegexp(t, `-(cubin|ptx|fatbin)`, readFile(t, path+".log"))
	require.NoError(t, os.Remove(path+".log"))

	fingerprint(t, path)
	job := fileJob(t, cuda.Cubin, "k.cu", saxpy)
	job.Defines, job.Include = []string{"A=1"}, []string{"inc"}
	out := compile(t, toolchain, job)
	job.Names, job.Defines = []string{"saxpy"}, []string{"A=1 + 2"}
	compile(t, toolchain, job)
	assert.Regexp(t, `^--dryrun .*\n-cubin .*\n-cubin .*\n$`, readFile(t, path+".log"))

	want, _ := plainNVCC(t, toolchain, job.Dir, "-cubin", "-arch=sm_90", "k.cu")
	assert.Equal(t, sha256.Sum256(want), sha256.Sum256(out.Image))
	assert.Empty(t, out.Log)
}

// shadowToolkit makes a toolkit of links to the real one, but for the named
// tool, which is a script.
func shadowToolkit(t *testing.T, tool, script string) string {
	t.Helper()
	real, root := testenv.Toolkit(t), t.TempDir()
	for _, name := range []string{"nvvm", "include", "bin/nvcc", "bin/nvcc.profile"} {
		link(t, real+"/"+name, root+"/"+name)
	}
	parts, err := filepath.Glob(real + "/targets/*/[in]*")
	require.NoError(t, err)
	for _, part := range parts {
		link(t, part, root+strings.TrimPrefix(part, real))
	}
	testenv.WriteScript(t, root+"/bin/"+tool, script)
	return root + "/bin/nvcc"
}

func TestASwappedToolAndWhatIsBehindItArePrograms(t *testing.T) {
	t.Parallel()
	ptxas := testenv.Toolkit(t) + "/bin/ptxas"
	path := shadowToolkit(t, "ptxas", `: >"$0.ran"; exec `+ptxas+` "$@"`)
	toolchain := identify(t, path)
	assert.Subset(t, identity(toolchain), []string{"ptxas " + paths.Physical(filepath.Dir(path)) + "/ptxas", "ptxas target 1 " + ptxas})
	assert.NoFileExists(t, filepath.Dir(path)+"/ptxas.ran")
}

func TestWatchHoldsThePlacesWhereAnotherHostCompilerMayAppear(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	assert.Contains(t, identify(t, testenv.NVCC(t), "PATH="+dir+":"+os.Getenv("PATH")).Watch, dir+"/gcc")
}

func BenchmarkIdentify(b *testing.B) {
	for b.Loop() {
		realToolchain(b)
	}
}
