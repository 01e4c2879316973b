package dropin

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/nvcc"
)

const (
	prependVariable = "NVCC_PREPEND_FLAGS"
	appendVariable  = "NVCC_APPEND_FLAGS"
)

// obeyed lists the variables that the tools of CUDA 12.9 and 13.0 and gcc were
// seen to read, that may change what they produce, and that nvcc.Environ withholds.
const obeyed = `
	INCLUDES SYSTEM_INCLUDES LIBRARIES CUDAFE_FLAGS NVVM_FLAGS PTXAS_FLAGS OCG_FLAGS LLVMC_FLAGS LLVMDIS_FLAGS
	NVASM_FLAGS NVDISASM_FLAGS NVLINK_FLAGS CICC_PATH NVVMIR_LIBRARY_DIR NV_NVVM_VERSION compiler-bindir
	_HERE_ _SPACE_ _TARGET_DIR_ _NVVM_BRANCH_
	EDG_BASE EDG_MODULES_PATH USR_INCLUDE LLVM_OVERRIDE_PRODUCER NVVMCCWIZ NVVM_IR_VER_CHK
	CAN_FINALIZE_DEBUG DUMP_KNOBS_TO_FILE
	DEPENDENCIES_OUTPUT SUNPRO_DEPENDENCIES GCC_COMPARE_DEBUG GCC_EXTRA_DIAGNOSTIC_OUTPUT CCC_OVERRIDE_OPTIONS
	GCC_ROOT G++_ROOT BINUTILS_ROOT`

// uncovered returns a variable of env that the nvcc at path would obey and a
// cached compile would not see, or "". A wrapper script obeys those that it names.
func uncovered(env []string, path string) string {
	known, passed, script := strings.Fields(obeyed), nvcc.Environ(env), scriptText(path)
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if value == "" || slices.Contains(passed, entry) || slices.Contains([]string{"PATH", "PWD", "LC_ALL", "_"}, name) {
			continue
		}
		if slices.Contains(known, name) || expands(script, name) {
			return name
		}
	}
	return ""
}

func scriptText(path string) string {
	const maxSize = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, 4)
	if _, err := io.ReadFull(file, head); err != nil || bytes.Equal(head, []byte("\x7fELF")) {
		return ""
	}
	rest, _ := io.ReadAll(io.LimitReader(file, maxSize)) // running it will report a fault
	return string(head) + string(rest)
}

// expands reports whether a shell script has $name or ${name.
func expands(script, name string) bool {
	for _, after := range strings.Split(script, "$")[1:] {
		rest, ok := strings.CutPrefix(strings.TrimPrefix(after, "{"), name)
		if ok && (rest == "" || !isNameByte(rest[0])) {
			return true
		}
	}
	return false
}

func isNameByte(c byte) bool {
	return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// withEnvironmentFlags returns the whole command line that nvcc would see. A
// lone --version prints the same whatever the variables add.
func withEnvironmentFlags(args []string) ([]string, error) {
	if slices.Equal(args, []string{"--version"}) || slices.Equal(args, []string{"-V"}) {
		return args, nil
	}
	before, beforeErr := splitVariable(prependVariable)
	after, afterErr := splitVariable(appendVariable)
	return slices.Concat(before, args, after), cmp.Or(beforeErr, afterErr)
}
