package nvrtc

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/internal/cuda"
	"github.com/kernelc/kernelc/internal/dl"
)

// A LinkJob describes one link.
type LinkJob struct {
	// Arch is the target, such as "sm_90".
	Arch string
	// Format is Cubin, Fatbin, or PTX if all units are LTO-IR.
	Format Format
	// Units are LTO-IR, or PTX, cubins and fatbins compiled with -rdc=true, in any
	// mixture. Those in LTO-IR are optimised together.
	Units [][]byte
	// Options are nvcc's or nvJitLink's.
	Options []string
}

const linkName = "the linked units"

// Link joins units into one image with nvJitLink. It treats ctx and reports
// errors as Compile does.
func (l *Library) Link(ctx context.Context, job LinkJob) (*Output, error) {
	if l.toolchain.Linker == "" {
		return nil, &ToolchainError{Problem: "there is no libnvJitLink beside " + l.toolchain.Path, Hint: "install it; it comes with CUDA 12 and later"}
	}
	if !slices.Contains(l.Archs, job.Arch) {
		return nil, cuda.UnsupportedArch(linkName, "NVRTC "+l.Version, job.Arch, l.Archs)
	}
	options, verbose, err := linkOptions(job)
	if err != nil {
		return nil, err
	}
	k, err := linkers.load([]string{l.toolchain.Linker}, loadLinker)
	if err != nil {
		return nil, err
	}
	units := make([][]byte, len(job.Units))
	for i, unit := range job.Units {
		units[i] = append(slices.Clip(unit), 0) // a copy, and the end of PTX
	}
	output, err := onThread(ctx, k.libc, nil, func() (*Output, error) {
		defer k.enter(newView(ctx, &Job{}, nil))()
		return k.link(options, units, job.Format)
	})
	if err != nil {
		return nil, err
	}
	output.Log, output.Spills = readReport(output.Log, verbose)
	if job.Format == Fatbin {
		return merge([]string{job.Arch}, []*Output{output})
	}
	return output, nil
}

// The values of nvJitLinkInputType.
const (
	inputCubin = 1 + iota
	inputPTX
	inputLTOIR
	inputFatbin
)

func inputType(unit []byte) uintptr {
	const ltoirMagic = 0x7f4e43ed
	switch {
	case bytes.HasPrefix(unit, []byte("\x7fELF")):
		return inputCubin
	case bytes.HasPrefix(unit, binary.LittleEndian.AppendUint32(nil, ltoirMagic)):
		return inputLTOIR
	case bytes.HasPrefix(unit, binary.LittleEndian.AppendUint32(nil, fatbinMagic)):
		return inputFatbin
	case bytes.Contains(unit, []byte(".version")):
		return inputPTX
	}
	return 0
}

func linkOptions(job LinkJob) (words []string, verbose bool, err error) {
	ltoUnits := 0
	for i, unit := range job.Units {
		switch inputType(unit) {
		case 0:
			return nil, false, refuse(linkName, fmt.Sprintf("unit %d is not LTO-IR, PTX, a cubin or a fatbin", i+1), "")
		case inputLTOIR:
			ltoUnits++
		}
	}
	words = []string{"-arch=" + job.Arch, "-no-cache"}
	switch {
	case len(job.Units) == 0:
		return nil, false, refuse(linkName, "there is nothing to link", "")
	case job.Format == PTX && ltoUnits == len(job.Units):
		words = append(words, "-ptx")
	case job.Format == Cubin || job.Format == Fatbin:
		words = append(words, "-Xptxas=-v")
	default:
		return nil, false, refuse(linkName, fmt.Sprintf("these units cannot be linked into %q", job.Format), "a link gives a cubin or a fatbin, or PTX if all units are LTO-IR")
	}
	if ltoUnits > 0 || cuda.Has(job.Options, "lto", "dlink-time-opt") {
		words = append(words, "-lto")
	}

	options, err := cuda.ParseOptions(job.Options)
	if err != nil {
		return nil, false, refuse(linkName, err.Error(), "")
	}
	bit := strings.NewReplacer("true", "1", "false", "0")
	for _, o := range options {
		switch o.Name {
		case "lto", "dlink-time-opt", "no-cache":
		case "resource-usage":
			verbose = true
		case "generate-line-info":
			words = append(words, "-lineinfo")
		case "device-debug":
			words = append(words, "-g")
		case "use_fast_math":
			words = append(words, "-ftz=1", "-prec-div=0", "-prec-sqrt=0", "-fma=1")
		case "fmad":
			words = append(words, "-fma="+bit.Replace(o.Value))
		case "ftz", "prec-div", "prec-sqrt", "maxrregcount":
			words = append(words, "-"+o.Name+"="+bit.Replace(o.Value))
		case "ptxas-options":
			for _, word := range o.Passed() {
				if word == "-v" || word == "--verbose" {
					verbose = true
				} else {
					words = append(words, "-Xptxas="+word)
				}
			}
		default:
			words = append(words, strings.Join(o.Words, "="))
		}
	}
	return words, verbose, nil
}

// linker is libnvJitLink in this process.
type linker struct {
	*confinement
	create, destroy, addData, complete uintptr
	cubin, ptx, errorLog, infoLog      getter
}

func loadLinker(paths []string) (*linker, error) {
	c, err := loadLibc()
	if err != nil {
		return nil, err
	}
	lib, err := dl.Open(paths[0])
	if err != nil {
		return nil, err
	}
	k := new(linker)
	for name, addr := range map[string]*uintptr{
		"Create": &k.create, "Destroy": &k.destroy, "AddData": &k.addData, "Complete": &k.complete,
		"GetLinkedCubinSize": &k.cubin.size, "GetLinkedCubin": &k.cubin.data,
		"GetLinkedPtxSize": &k.ptx.size, "GetLinkedPtx": &k.ptx.data,
		"GetErrorLogSize": &k.errorLog.size, "GetErrorLog": &k.errorLog.data,
		"GetInfoLogSize": &k.infoLog.size, "GetInfoLog": &k.infoLog.data,
	} {
		// Early releases have only the versioned names.
		if *addr = cmp.Or(lib.Lookup("nvJitLink"+name), lib.Lookup("__nvJitLink"+name+"_12_0")); *addr == 0 {
			return nil, fmt.Errorf("it has no symbol nvJitLink%s", name)
		}
	}
	k.confinement, err = confine(c, lib, "")
	return k, err
}

// link runs on the calling thread. Each unit has an added NUL.
func (k *linker) link(options []string, units [][]byte, format Format) (*Output, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	var handle uintptr
	status := call(k.create, uintptr(unsafe.Pointer(&handle)), uintptr(len(options)), uintptr(unsafe.Pointer(cStrings(&pins, options))))
	if handle != 0 {
		defer func() { call(k.destroy, uintptr(unsafe.Pointer(&handle))) }()
	}
	for i := 0; i < len(units) && status == success; i++ {
		kind, size, name := inputType(units[i]), len(units[i]), dl.CString(fmt.Sprintf("unit%d", i+1))
		if kind != inputPTX {
			size--
		}
		pins.Pin(&units[i][0])
		pins.Pin(name)
		status = call(k.addData, handle, kind, uintptr(unsafe.Pointer(&units[i][0])), uintptr(size), uintptr(unsafe.Pointer(name)))
	}
	if status == success {
		status = call(k.complete, handle)
	}

	var errorLog, infoLog string
	if handle != 0 {
		errorLog, infoLog = string(trimNUL(fetch(handle, k.errorLog))), string(trimNUL(fetch(handle, k.infoLog)))
	}
	output := &Output{Log: errorLog + infoLog}
	if status == success && format == PTX {
		output.Image = trimNUL(fetch(handle, k.ptx))
	} else if status == success {
		output.Image = fetch(handle, k.cubin)
	}
	if len(output.Image) == 0 {
		log := cmp.Or(errorLog, fmt.Sprintf("nvJitLink failed with status %d", status))
		return nil, &CompileError{
			Name: linkName, Diagnostics: cuda.ParseLog(log), Log: log, Command: "nvJitLink " + shellquote.Join(options...),
			Hint: "every unit must be LTO-IR or compiled with -rdc=true, for the same architecture",
		}
	}
	return output, nil
}
