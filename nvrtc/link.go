package nvrtc

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/cubin"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/nvidia/fatbin"
)

// A LinkJob describes one link.
type LinkJob struct {
	// Arch is the target, such as "sm_90".
	Arch string
	// Format is Cubin, Fatbin, or PTX if all units are LTO-IR.
	Format cuda.Format
	// Units are LTO-IR, or PTX, cubins and fatbins compiled with -rdc=true, in any
	// mixture. Those in LTO-IR are optimised together.
	Units [][]byte
	// Options are nvcc's or nvJitLink's.
	Options []string
}

const linkName = "the linked units"

// Link joins units into one image with nvJitLink. It treats ctx and reports
// errors as Compile does.
func (l *Library) Link(ctx context.Context, job LinkJob) (*cuda.Output, error) {
	if l.toolchain.Linker == "" {
		return nil, &cuda.ToolchainError{Problem: "there is no libnvJitLink beside " + l.toolchain.Path, Hint: "install it; it comes with CUDA 12 and later"}
	}
	if err := l.checkArch(linkName, job.Arch); err != nil {
		return nil, err
	}
	k, err := linkers.load([]string{l.toolchain.Linker}, loadLinker)
	if err != nil {
		return nil, err
	}
	options, verbose, err := linkOptions(job, k.release)
	if err != nil {
		return nil, err
	}
	units := make([][]byte, len(job.Units))
	for i, unit := range job.Units {
		units[i] = append(slices.Clip(unit), 0) // a copy, and the end of PTX
	}
	output, err := onThread(ctx, k.libc, nil, func() (*cuda.Output, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		defer k.enter(newView(ctx, &cuda.Job{}, nil))()
		var output cuda.Output
		printed := k.capture(func() { output = k.link(options, units, job.Format) })
		output.Log = printed + output.Log
		if strings.Contains(printed, "error") {
			output.Image = nil
		}
		return &output, nil
	})
	if err != nil {
		return nil, err
	}
	output.Log, output.Spills = readReport(output.Log, verbose)
	if len(output.Image) == 0 {
		return nil, &cuda.CompileError{
			Name: linkName, Diagnostics: diagnostic.Parse(output.Log), Log: output.Log, Command: "nvJitLink " + shellquote.Join(options...),
			Hint: k.hint(l.api.release),
		}
	}
	if job.Format == cuda.Fatbin {
		return merge([]part{{Output: output, arch: job.Arch}})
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
	case fatbin.Is(unit):
		return inputFatbin
	case bytes.Contains(unit, []byte(".version")):
		return inputPTX
	}
	return 0
}

// checkUnit refuses a unit that is cut short, on which nvJitLink may never return.
func checkUnit(unit []byte) error {
	switch inputType(unit) {
	case 0:
		return errors.New("not LTO-IR, PTX, a cubin or a fatbin")
	case inputCubin:
		_, err := cubin.Parse(unit)
		return err
	case inputFatbin:
		_, err := fatbin.Parse(unit)
		return err
	}
	return nil
}

func linkOptions(job LinkJob, r release) (words []string, verbose bool, err error) {
	ltoUnits := 0
	for i, unit := range job.Units {
		if err := checkUnit(unit); err != nil {
			return nil, false, refuse(linkName, fmt.Sprintf("unit %d: %v", i+1, err), "")
		}
		if inputType(unit) == inputLTOIR {
			ltoUnits++
		}
	}
	words = []string{"-arch=" + job.Arch}
	if r >= linkNoCacheSince {
		words = append(words, "-no-cache")
	}
	switch {
	case len(job.Units) == 0:
		return nil, false, refuse(linkName, "there is nothing to link", "")
	case job.Format == cuda.PTX && ltoUnits == len(job.Units):
		words = append(words, "-ptx")
	case job.Format == cuda.Cubin || job.Format == cuda.Fatbin:
		words = append(words, "-Xptxas=-v")
	default:
		return nil, false, refuse(linkName, fmt.Sprintf("these units cannot be linked into %q", job.Format), "a link gives a cubin or a fatbin, or PTX if all units are LTO-IR")
	}
	options, err := cmdline.Parse(job.Options)
	if err != nil {
		return nil, false, refuse(linkName, err.Error(), "")
	}
	if ltoUnits > 0 || options.Has("lto", "dlink-time-opt") {
		words = append(words, "-lto")
	}
	bit := strings.NewReplacer("true", "1", "false", "0")
	for _, o := range options {
		switch o.Name {
		case "lto", "dlink-time-opt", "no-cache":
		case "gpu-architecture": // nvJitLink would obey the later one
			if arch, err := cuda.ParseArch(o.Value); err != nil || arch != job.Arch {
				return nil, false, refuse(linkName, fmt.Sprintf("the architecture is %s, but an option asks for %s", job.Arch, o.Value), "")
			}
		case "optimize":
			if r >= linkLevelSince {
				words = append(words, "-O"+o.Value)
			} else if o.Value != "3" { // which is the default
				return nil, false, refuse(linkName, fmt.Sprintf("nvJitLink %s has no option -O%s", r, o.Value), fmt.Sprintf("it needs nvJitLink %s or later", linkLevelSince))
			}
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
	release release

	create, destroy, addData, complete uintptr
	cubin, ptx, errorLog, infoLog      getter

	// stderr is the library's variable of that name. It prints some errors, such as
	// a function defined twice, there alone, and then reports success.
	stderr atomic.Uintptr
	locks  *lockTracker
	mu     sync.Mutex // held during a link, for the sake of stderr and locks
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
	k := &linker{release: linkerRelease(lib)}
	for name, addr := range map[string]*uintptr{
		"Create": &k.create, "Destroy": &k.destroy, "AddData": &k.addData, "Complete": &k.complete,
		"GetLinkedCubinSize": &k.cubin.size, "GetLinkedCubin": &k.cubin.data,
		"GetLinkedPtxSize": &k.ptx.size, "GetLinkedPtx": &k.ptx.data,
		"GetErrorLogSize": &k.errorLog.size, "GetErrorLog": &k.errorLog.data,
		"GetInfoLogSize": &k.infoLog.size, "GetInfoLog": &k.infoLog.data,
	} {
		// Early releases have only the versioned names.
		*addr = cmp.Or(lib.Lookup("nvJitLink"+name), lib.Lookup("__nvJitLink"+name+"_12_0"))
		if *addr == 0 {
			return nil, fmt.Errorf("it has no symbol nvJitLink%s", name)
		}
	}
	if k.confinement, err = confine(c, lib, ""); err != nil {
		return nil, err
	}
	k.stderr.Store(*cPointer[uintptr](c.stderr))
	k.locks = newLockTracker(c, k.imports)
	_, err = rebind(k.imports, map[string]uintptr{"stderr": uintptr(unsafe.Pointer(&k.stderr))}) // the registry keeps k for good
	return k, err
}

// linkerRelease asks nvJitLink for its version. Before 12.3 it cannot say, but has
// a symbol for each release up to its own.
func linkerRelease(lib *dl.Library) release {
	if version := lib.Lookup("nvJitLinkVersion"); version != 0 {
		var major, minor uint32
		call(version, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
		return release(100*major + minor)
	}
	r := release(1200)
	for lib.Lookup(fmt.Sprintf("__nvJitLinkCreate_12_%d", (r+1)%100)) != 0 {
		r++
	}
	return r
}

// hint says what to do about a failed link, where NVRTC is of the given release.
func (k *linker) hint(compiler release) string {
	if k.release < compiler {
		return fmt.Sprintf("units from NVRTC %s need nvJitLink %[1]s or later, and this one is %s", compiler, k.release)
	}
	return fmt.Sprintf("units must be LTO-IR or compiled with -rdc=true, by CUDA %s or earlier and for one architecture, and define each function once", k.release)
}

// capture returns what the library prints during work.
func (k *linker) capture(work func()) string {
	buffer := make([]byte, 64<<10)
	stream := callPointer(k.libc.fmemopen, uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), uintptr(unsafe.Pointer(dl.CString("w"))))
	if stream == 0 {
		return "error: out of memory"
	}
	previous := k.stderr.Swap(stream)
	work()
	k.stderr.Store(previous)
	call(k.libc.fclose, stream)
	return string(trimNUL(buffer))
}

// link runs on the calling thread. Each unit has an added NUL.
func (k *linker) link(options []string, units [][]byte, format cuda.Format) cuda.Output {
	var pins runtime.Pinner
	defer pins.Unpin()
	var handle uintptr
	status := call(k.create, uintptr(unsafe.Pointer(&handle)), uintptr(len(options)), uintptr(unsafe.Pointer(cStrings(&pins, options))))
	if status == success || handle != 0 && k.release >= linkCleanupSince {
		defer func() { call(k.destroy, uintptr(unsafe.Pointer(&handle))) }()
	}
	for i := 0; i < len(units) && status == success; i++ {
		kind, size, name := inputType(units[i]), len(units[i]), dl.CString(fmt.Sprintf("unit%d", i+1))
		if kind != inputPTX {
			size--
		}
		pins.Pin(&units[i][0])
		pins.Pin(name)
		add := func() {
			status = call(k.addData, handle, kind, uintptr(unsafe.Pointer(&units[i][0])), uintptr(size), uintptr(unsafe.Pointer(name)))
		}
		if kind == inputPTX && k.release >= linkCleanupSince {
			add() // this assembles, which takes very many locks and forgets none
		} else if err := k.locks.track(add); err != nil {
			return cuda.Output{Log: "error: " + err.Error()}
		}
	}
	if status == success {
		status = call(k.complete, handle)
	}

	var output cuda.Output
	if handle != 0 {
		output.Log = string(trimNUL(fetch(handle, k.errorLog))) + string(trimNUL(fetch(handle, k.infoLog)))
	}
	switch {
	case status != success:
		output.Log = cmp.Or(output.Log, fmt.Sprintf("nvJitLink failed with status %d", status))
	case format == cuda.PTX:
		output.Image = trimNUL(fetch(handle, k.ptx))
	default:
		output.Image = fetch(handle, k.cubin)
	}
	return output
}
