package nvrtccall

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"
)

// The functions of NVRTC 12.0 to 13.4, besides those for Kinds.
const functions = `Version GetErrorString GetNumSupportedArchs GetSupportedArchs CreateProgram DestroyProgram CompileProgram
	AddNameExpression GetLoweredName GetProgramLog GetProgramLogSize SetFlowCallback
	GetPCHCreateStatus GetPCHHeapSize GetPCHHeapSizeRequired SetPCHHeapSize
	GetBundledHeadersInfo InstallBundledHeaders RemoveBundledHeaders`

// CheckLibrary fails unless every function of the NVRTC at a path is known. An
// unknown one might change a compile, or ask for a result that was not kept.
func CheckLibrary(path string) error {
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, symbol := range symbols {
		name, ours := strings.CutPrefix(symbol.Name, "nvrtc")
		if !ours || symbol.Section == elf.SHN_UNDEF {
			continue
		}
		if !listed(name, functions) && !slices.Contains(Kinds(), strings.TrimSuffix(strings.TrimPrefix(name, "Get"), "Size")) {
			return fmt.Errorf("%s has the function %s, which this kernelc does not know", path, symbol.Name)
		}
	}
	return nil
}

// Variable returns the name of a variable in env that makes NVRTC give other
// outputs or write files, or "" if there is none. Few of them are documented.
func Variable(env []string) string {
	const obeyed = `NVRTC_APPEND_FLAGS NVRTCWIZ EDG_BASE EDG_MODULES_PATH NV_NVVM_VERSION NVVM_IR_VER_CHK
		LLVM_OVERRIDE_PRODUCER DUMP_KNOBS_TO_FILE CAN_FINALIZE_DEBUG`
	names := strings.Fields(obeyed)
	for _, entry := range env {
		if name, _, _ := strings.Cut(entry, "="); slices.Contains(names, name) || strings.HasPrefix(name, "PTXAS_") {
			return name
		}
	}
	return ""
}
