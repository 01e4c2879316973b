package clients

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// findToolkit is how PyTorch, FlashInfer, DeepGEMM and TileLang choose one.
const findToolkit = `root=${CUDA_HOME:-${CUDA_PATH:-$(dirname "$(dirname "$(command -v nvcc)")")}}
test -d "$root/nvvm"; test -x "$root/bin/ptxas"
`

const nvccKernel = `#include <scale.h>
namespace { __device__ int calls; }
extern "C" __global__ void k(float *x) { int unused; *x *= SCALE + calls++; }
`

// withToolkit returns a user who has a kernel, and nvcc on the PATH.
func withToolkit(t *testing.T) *user {
	u := newUser(t, kernelc(t))
	u.write("include/scale.h", "#define SCALE 3\n")
	u.write("source", nvccKernel)
	return u.with("PATH="+filepath.Dir(testenv.NVCC(t))+":"+os.Getenv("PATH"), "TMPDIR="+t.TempDir(), "INCLUDE="+u.dir+"/include")
}

// machineCode ends a script by printing the code in $d/out, and the warnings without their directory.
const machineCode = `
"$root/bin/cuobjdump" -sass "$d/out" | grep -E '^\s+(/\*|Function)'; sed "s,$d/,," "$d/log"; rm -r "$d"`

// Each line has the shape of the client's own, and finds nvcc as the client does.
func TestEachClientsCallOfNVCCCompilesOnce(t *testing.T) {
	t.Parallel()
	const fresh, emptied = `d=$(mktemp -d); cp source "$d/kernel.cu"; `, `d=$PWD/build; mkdir "$d"; cp source "$d/kernel.cu"; `
	const ninja = ` -c "$d/kernel.cu" -o "$d/out" 2>"$d/log"; grep -c scale.h "$d/out.d"`
	root := testenv.Toolkit(t)
	for name, c := range map[string]struct{ variable, script string }{
		"PyCUDA": {"", fresh + `cd "$d"; nvcc --cubin -arch sm_90 -I"$INCLUDE" kernel.cu 2>log; mv kernel.cubin out`},
		"OCCA": {"OCCA_CUDA_COMPILER=" + testenv.NVCC(t),
			emptied + `$OCCA_CUDA_COMPILER -O3 -lineinfo -arch=sm_90 -cubin -I"$INCLUDE" -L "$INCLUDE" -locca -x cu "$d/kernel.cu" -o "$d/out" 2>"$d/log"`},
		"DeepGEMM": {"DG_JIT_NVCC_COMPILER=" + testenv.NVCC(t), fresh + `"$DG_JIT_NVCC_COMPILER" --version
			"$DG_JIT_NVCC_COMPILER" "$d/kernel.cu" -cubin -o "$d/out" -std=c++20 --diag-suppress=39,161 --ptxas-options=--register-usage-level=10 -I"$INCLUDE" \
			--gpu-architecture=sm_90a --compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations,-Wno-abi -O3 --expt-relaxed-constexpr 2>"$d/log"`},
		"TileLang": {"", fresh + `"$root/bin/nvcc" -ccbin="$(command -v g++)" --cubin -O3 -lineinfo -arch=sm_90a -std=c++20 -I"$INCLUDE" -o "$d/out" "$d/kernel.cu" 2>"$d/log"`},
		"PyTorch": {"CUDA_HOME=" + root, emptied + `${PYTORCH_NVCC:-$root/bin/nvcc} -MD -MF "$d/out.d" -ccbin gcc -DTORCH_EXTENSION_NAME=k -DPYBIND11_STDLIB=\"libstdcpp\" \
			-isystem "$INCLUDE" -isystem "$root/include" -gencode=arch=compute_90,code=compute_90 -gencode=arch=compute_90,code=sm_90 --compiler-options "'-fPIC'" -std=c++17` + ninja},
		// Each new directory stands for the home of another user.
		"FlashInfer": {"FLASHINFER_NVCC_LAUNCHER=" + kernelc(t), fresh + `$FLASHINFER_NVCC_LAUNCHER "$root/bin/nvcc" --generate-dependencies-with-compile -MF "$d/out.d" -isystem "$INCLUDE" \
			--compiler-options=-fPIC -static-global-template-stub=false -gencode=arch=compute_90a,code=sm_90a --threads=1 -Xfatbin=-compress-all -w` + ninja},
	} {
		t.Run(name, func(t *testing.T) {
			u := withToolkit(t)
			argv := []string{"sh", "-ec", findToolkit + c.script + machineCode}
			if c.variable != "" {
				u = u.with(c.variable)
			}
			want := u.with("FLASHINFER_NVCC_LAUNCHER=").plain(argv...)
			require.Contains(t, want, "FMUL")
			assert.Equal(t, want, u.run(argv...))
			assert.Equal(t, want, u.run(argv...))
			assert.Equal(t, "compiled 1, hits 1", u.counts())
		})
	}
}

func TestLineInformationNamesAKeptCopyUnlessTheCodeHoldsThePath(t *testing.T) {
	const script = `d=$(mktemp -d); cp source "$d/k.cu"; nvcc -ptx -w -lineinfo -I"$INCLUDE" "$d/k.cu" -o out.ptx; rm -r "$d"; cat out.ptx`
	u := withToolkit(t)
	named := func() string {
		return regexp.MustCompile(`\.file\s+1 "(.*?)"`).FindStringSubmatch(u.run("sh", "-ec", script))[1]
	}
	kept, err := os.ReadFile(named())
	require.NoError(t, err)
	assert.Equal(t, nvccKernel, string(kept))
	for _, use := range []string{"*x = sizeof(__FILE__);", "assert(x);"} {
		u.write("source", "#include <assert.h>\n__global__ void k(int *x) { "+use+" }\n")
		assert.NoFileExists(t, named(), use)
	}
}

func TestAProgramKeepsTheNVCCThatItWouldHaveChosen(t *testing.T) {
	u := withToolkit(t)
	fake := func(dir string) string { return testenv.WriteScript(t, u.dir+"/"+dir+"/bin/nvcc", "echo "+dir) }
	fake("home")
	u.write("home/bin/python", "")
	u = u.with("CUDA_HOME="+u.dir+"/home", "PYTORCH_NVCC="+fake("chosen"), "NVCC=ccache nvcc", "KERNELC_NVCC="+fake("unused"),
		"PATH="+filepath.Dir(fake("path"))+":"+os.Getenv("PATH"))
	const script = `nvcc --help; "$CUDA_HOME/bin/nvcc" --help; $PYTORCH_NVCC --help; echo "$NVCC"; ls "$CUDA_HOME/bin"`
	assert.Equal(t, "path\nhome\nchosen\nccache nvcc\nnvcc\npython\n", u.same("sh", "-ec", script))

	variables := []string{"printenv", "PATH", "CUDA_HOME", "PYTORCH_NVCC"}
	once := u.run(variables...)
	assert.Equal(t, 3, strings.Count(once, "kernelc-run/cuda-"))
	assert.Equal(t, once, u.run(append([]string{u.kernelc, "run"}, variables...)...), "nested")
}

func TestARecordingOutlastsTheDirectoriesOfItsSources(t *testing.T) {
	const script = `d=$(mktemp -d); cp source "$d/k.cu"; nvcc -cubin -w -arch=sm_90 -I"$INCLUDE" "$d/k.cu" -o out.cubin; rm -r "$d"
		mkdir -p kept; echo '#include "../source"' >kept/k.cu; nvcc -ptx -w -arch=sm_90 -I"$INCLUDE" kept/k.cu -o out.ptx`
	u := withToolkit(t)
	u.with("KERNELC_RECORD=seen.yaml").run("sh", "-ec", script)
	u.with("KERNELC_RECORD=seen.yaml").run("sh", "-ec", script)

	node := u.with("KERNELC_CACHE_DIR=" + t.TempDir())
	stdout, _ := node.exec(u.kernelc, "warm", "seen.yaml")
	assert.Equal(t, "2 kernels: 2 compiled, 0 cached, 0 failed\n", stdout)
	node.with("KERNELC_CACHE_ONLY=1").run("sh", "-ec", script)
	assert.Equal(t, "compiled 2, hits 2", node.counts())
}

func TestTheCallsThatGoToTheRealNVCCAreCountedByReason(t *testing.T) {
	u := withToolkit(t)
	u.write("wrong.cu", "#error wrong\n")
	u.run("sh", "-c", `exec 2>/dev/null; nvcc -ptx wrong.cu; nvcc -ptx --keep wrong.cu; nvcc wrong.cu; PTXAS_FLAGS=-v nvcc -ptx wrong.cu; true`)
	assert.Equal(t, "compiled 0, hits 0, error 1, option 1, usage 1, variable 1", u.counts())
}
