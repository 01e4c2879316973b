package cmdline

import (
	"strings"
	"sync"
)

// spec describes one option of nvcc or NVRTC.
type spec struct {
	long  string
	value valueKind
	// harmless options make the compiler read, write and run nothing that it
	// would not without them.
	harmless bool
}

type valueKind int

const (
	noValue  valueKind = iota // or, under NVRTC, an optional one after "="
	hasValue                  // after "=" or in the next word
	joined                    // the same, or directly after the letter: -O3
)

// The options, as LONG or LONG/SHORT. One dash and the long name is the short
// form of those that list none.
const (
	harmlessFlags = `
		allow-unsupported-compiler debug/g device-debug/G generate-line-info/lineinfo dlink-time-opt/dlto lto
		gen-opt-lto no-exceptions/noeh m64 no-host-device-initializer-list/nohdinitlist
		no-host-device-move-forward/nohdmoveforward expt-relaxed-constexpr extended-lambda expt-extended-lambda
		use_fast_math extra-device-vectorization disable-warnings/w keep-device-functions restrict Wreorder
		Wdefault-stream-launch Wmissing-launch-bounds Wext-lambda-captures-this Wno-deprecated-declarations
		Wno-deprecated-gpu-targets resource-usage/res-usage extensible-whole-program/ewp no-compress
		display-error-number/err-no no-display-error-number/no-err-no relocatable-ptx/reloc-ptx
		source-in-ptx/src-in-ptx no-align-double shared device-c/dc device-w/dw
		forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts
		device-as-default-execution-space/default-device device-int128 device-float128 minimal no-cache
		no-source-include builtin-move-forward builtin-initializer-list version-ident/dQ modify-stack-limit pch`
	harmlessValues = `
		undefine-macro/U optimize/O machine/m threads/t library/l library-path/L std x optimization-info/opt-info
		Ofast-compile/Ofc dopt ftemplate-backtrace-limit ftemplate-depth static-global-template-stub
		device-entity-has-hidden-visibility split-compile split-compile-extended gpu-code/code
		generate-code/gencode relocatable-device-code/rdc entries/e maxrregcount ftz prec-div prec-sqrt fmad
		default-stream Werror diag-error diag-suppress diag-warn brief-diagnostics/brief-diag
		jump-table-density/jtd device-stack-protector compress-mode frandom-seed cudart cudadevrt
		linker-options/Xlinker`
	otherFlags = `
		cuda cubin fatbin ptx optix-ir ltoir preprocess/E compile/c version/V dryrun verbose/v keep save-temps
		generate-dependencies-with-compile/MD generate-nonsystem-dependencies-with-compile/MMD generate-dependency-targets/MP`
	otherValues = `
		include-path/I system-include/isystem define-macro/D pre-include/include options-file/optf
		gpu-architecture/arch compiler-bindir/ccbin compiler-options/Xcompiler ptxas-options/Xptxas
		output-file/o output-directory/odir dependency-output/MF dependency-target-name/MT keep-dir time
		archiver-binary/arbin libdevice-directory/ldir target-directory/target-dir fdevice-time-trace
		archive-options/Xarchive nvlink-options/Xnvlink cicc-options/Xcicc cudafe-options/Xcudafe
		fatbin-options/Xfatbin run-args sanitize`
	joinedLetters = "IDUOlLmt"
)

// vocabulary maps each spelling, with its dashes, to its option.
var vocabulary = sync.OnceValue(func() map[string]spec {
	all := make(map[string]spec, 256)
	add := func(names string, value valueKind, harmless bool) {
		for name := range strings.FieldsSeq(names) {
			long, short, ok := strings.Cut(name, "/")
			if !ok {
				short = long
			}
			s := spec{long, value, harmless}
			if value == hasValue && len(short) == 1 && strings.Contains(joinedLetters, short) {
				s.value = joined
			}
			all["--"+long], all["-"+short] = s, s
		}
	}
	add(harmlessFlags, noValue, true)
	add(harmlessValues, hasValue, true)
	add(otherFlags, noValue, false)
	add(otherValues, hasValue, false)
	return all
})
