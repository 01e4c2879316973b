package nvcc

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// Files in a workspace.
const (
	imageFile     = "image"
	stdinFile     = "standard-input"
	responseFile  = "options"
	definesFile   = "defines"
	renderingFile = "rendering.gpu"
)

const stdinPath = "/dev/stdin"

// maxLine is the room for a job's words. Linux allows a program 128 KiB in one
// argument or variable, and both nvcc and gcc put all their options into one.
const maxLine = 126 << 10

// lineSize returns about how much of maxLine some words take, with gcc's quotes.
func lineSize(words ...string) (size int) {
	for _, word := range words {
		size += len(word) + len("'' ")
	}
	return size
}

// shellActive are the characters by which a word makes a shell run a command or
// open a file.
const shellActive = "$`;&|<>()\n"

// parseOptions refuses the options that nvcc would hand to its shell to
// evaluate. Those for the preprocessor go around the shell instead.
func parseOptions(name string, env, options []string) (cmdline.List, error) {
	parsed, err := cmdline.Parse(options)
	if err != nil {
		return nil, refuse(name, err.Error())
	}
	words := []string{envlist.Get(env, "NVCC_CCBIN")}
	for _, o := range parsed {
		if o.Name != "compiler-options" && o.PreprocessorFlag() == "" {
			words = append(words, o.Words...)
		}
	}
	for _, word := range words {
		if strings.ContainsAny(word, shellActive) {
			return nil, refuse(name, fmt.Sprintf("nvcc would hand %q to a shell; remove the characters %q from it", word, shellActive))
		}
	}
	return parsed, nil
}

// arguments collects nvcc's command line. Text that nvcc would split or
// evaluate goes in a response file instead, which only the host compiler reads.
type arguments struct {
	words    []string
	response []string
}

func (a *arguments) add(words ...string) { a.words = append(a.words, words...) }

// addGroup adds preprocessor options whose order matters, as pairs of flag and
// value. They all go the same way.
func (a *arguments) addGroup(pairs [][2]string) {
	if !slices.ContainsFunc(pairs, func(pair [2]string) bool { return !isPlain(pair[1]) }) {
		for _, pair := range pairs {
			if len(pair[0]) == 2 && pair[1][0] != '=' {
				a.add(pair[0] + pair[1])
			} else {
				a.add(pair[:]...)
			}
		}
		return
	}
	if pairs[0][0] == "-include" {
		// The response file comes first on the host compiler's command line.
		a.response = append(a.response, "-include", "cuda_runtime.h")
	}
	for _, pair := range pairs {
		if strings.HasPrefix(pair[1], "@") || pair[1] == "-" {
			pair[1] = "./" + pair[1] // not a further response file, nor -I-
		}
		a.response = append(a.response, pair[:]...)
	}
}

// addHost adds options for the host compiler.
func (a *arguments) addHost(words ...string) {
	if slices.ContainsFunc(words, func(word string) bool { return strings.ContainsFunc(word, isSpecial) }) {
		a.response = append(a.response, words...)
	} else if len(words) > 0 {
		a.add("-Xcompiler", strings.Join(words, ","))
	}
}

// addMacros adds -U and -D options. If they are many, they go in a file that
// only the preprocessor proper reads.
func (a *arguments) addMacros(w *workspace, macros [][2]string) error {
	var words []string
	for _, pair := range macros {
		words = append(words, pair[0]+pair[1])
	}
	if lineSize(words...) < maxLine/2 {
		a.addGroup(macros)
		return nil
	}
	a.addHost("-Wp,@" + w.path(definesFile))
	return os.WriteFile(w.path(definesFile), formatResponse(words), 0o600)
}

func pairs(flag string, values ...string) [][2]string {
	var all [][2]string
	for _, value := range values {
		if value != "" {
			all = append(all, [2]string{flag, value})
		}
	}
	return all
}

// arguments returns nvcc's arguments, and writes the response file if they need one.
func (t *Toolchain) arguments(w *workspace, env []string) ([]string, error) {
	job := w.job
	var a arguments
	a.addTarget(t, w)

	groups := map[string][][2]string{}
	for _, o := range w.options {
		switch flag := o.PreprocessorFlag(); {
		case flag != "":
			groups[flag] = append(groups[flag], pairs(flag, cmdline.SplitList(o.Value)...)...)
		case o.Name == "compiler-options":
			a.addHost(slices.DeleteFunc(o.Passed(), func(word string) bool { return w.watching && word == "-P" })...)
		case o.Name == "device-c", o.Name == "device-w": // to nvcc, unlike NVRTC, these also mean -c
			a.add("-rdc=" + strconv.FormatBool(o.Name == "device-c"))
		default:
			a.add(o.Words...)
		}
	}
	include, forced := job.Include, job.Forced
	if len(job.Headers) > 0 {
		include = append([]string{w.memoryDir()}, include...)
	}
	if job.File != "" && !w.direct {
		forced = append(slices.Clone(forced), job.File)
		if !filepath.IsAbs(job.File) && undot(job.File) == job.File && t.mapsMacros() {
			a.addHost("-fmacro-prefix-map=./=") // -include puts this before __FILE__
		}
	}
	macros := slices.Concat(groups["-U"], groups["-D"], pairs("-D", job.Defines...))
	preIncludes := slices.Concat(groups["-include"], pairs("-include", forced...))
	if job.Format == cuda.Object {
		if err := a.addForObject(w, append(macros, preIncludes...)); err != nil {
			return nil, err
		}
		macros, preIncludes = nil, nil
	}
	if err := a.addMacros(w, macros); err != nil {
		return nil, scratchError(w.root, err)
	}
	a.addGroup(append(pairs("-I", include...), groups["-I"]...))
	a.addGroup(append(pairs("-isystem", job.SystemInclude...), groups["-isystem"]...))
	a.addGroup(preIncludes)

	// nvcc's own -MD preprocesses a second time, and only for one architecture.
	// The host compiler's leaves a list beside each kept file.
	a.addHost("-MD", "-MT", "image")
	a.add("--keep", "--keep-dir", w.root)
	_, system := SearchDirs(env)
	w.keepsLinks = t.GCC && len(job.SystemInclude)+len(system) > 0
	if w.keepsLinks {
		a.addHost("-fno-canonical-system-headers") // or the list hides the links on the way
	}
	if !w.direct {
		a.addDisguise(t, w)
	}
	if len(job.Names) > 0 && (job.Format == cuda.PTX || job.Format == cuda.LTOIR && !t.keepsLTOIR(job)) { // for the others nvcc asks for it
		a.add("-Xcicc", fmt.Sprintf("--gen_device_file_name,%[1]s,--gen_c_file_name,%[1]s.c,--stub_file_name,%[1]s.stub", w.path(renderingFile)))
	}
	if t.Scripted {
		a.add("--verbose")
	}
	if size := lineSize(a.words...) + lineSize(a.response...); size > maxLine {
		return nil, refuse(w.name(), fmt.Sprintf("the options and directories take %d KiB, and nvcc has room for %d", size>>10, maxLine>>10))
	}
	if len(a.response) > 0 {
		if err := os.WriteFile(w.path(responseFile), formatResponse(a.response), 0o600); err != nil {
			return nil, scratchError(w.root, err)
		}
		a.addHost("@" + w.path(responseFile))
	}
	input := w.input()
	if w.viaStdin() {
		input = stdinPath
	}
	if !w.options.Has("x") && !strings.HasSuffix(input, ".cu") {
		a.add("-x", "cu")
	}
	a.add("-o", w.path(imageFile), input)
	return a.words, nil
}

// addTarget adds the format and the architectures.
func (a *arguments) addTarget(t *Toolchain, w *workspace) {
	virtual := func(arch string) string { return "compute_" + strings.TrimPrefix(arch, "sm_") }
	job, first := w.job, w.job.Archs[0]
	switch {
	case w.watching && w.severalPasses():
		a.add("-M")
	case w.watching:
		a.add("-E")
	case t.keepsLTOIR(job):
		a.add("-fatbin", "-rdc=true", "-gencode", "arch="+virtual(first)+",code=lto_"+strings.TrimPrefix(first, "sm_"))
		return
	case job.Format == cuda.Preprocessed:
		a.add("-E")
	case job.Format == cuda.Object:
		a.add("-c")
	case job.Format == cuda.LTOIR:
		a.add("-ltoir", "-dlto")
	default:
		a.add("-" + string(job.Format))
	}
	// With -arch=sm_90a, nvcc also puts PTX for plain sm_90 into a fatbin, and
	// fails on the very instructions that sm_90a was chosen for.
	specific := job.Format.HoldsSeveralArchs() && (!w.watching || w.severalPasses()) && strings.TrimRight(first, "af") != first
	switch {
	case generatesFor(w.options, virtual(first), first):
	case w.options.Has("gpu-code"):
		a.add("-arch=" + virtual(first))
	case len(job.Archs) == 1 && !specific:
		a.add("-arch=" + first)
	default:
		for _, arch := range job.Archs {
			a.add("-gencode", "arch="+virtual(arch)+",code="+arch)
		}
		// As with a single -arch, later GPUs get PTX.
		newest := virtual(slices.MaxFunc(job.Archs, compareArchs))
		a.add("-gencode", "arch="+newest+",code="+newest)
	}
}

// keepsLTOIR reports whether a job wants LTO-IR from an nvcc that writes it only
// on the way to a fatbin, so that it must be taken from the kept files.
func (t *Toolchain) keepsLTOIR(job *cuda.Job) bool {
	return job.Format == cuda.LTOIR && !t.has("ltoir")
}

// generatesFor reports whether a -gencode among the options mentions one of archs.
func generatesFor(options cmdline.List, archs ...string) bool {
	for _, o := range options {
		words := strings.FieldsFunc(o.Value, func(c rune) bool { return c == '=' || isSpecial(c) })
		if o.Name == "generate-code" && slices.ContainsFunc(words, func(word string) bool { return slices.Contains(archs, word) }) {
			return true
		}
	}
	return false
}

// addDisguise keeps the place of an input in scratch out of the image. cicc
// names what has internal linkage after the input's path and, if the source
// exports nothing, after the time and its own process ID. Only
// a seed prevents that, in the releases that take one.
func (a *arguments) addDisguise(t *Toolchain, w *workspace) {
	name, frontEnd := "kernelc-"+w.plainName(), "-Xcicc"
	if w.job.SourcePath != "" && strings.Contains(w.job.Name, "/") { // it stands for a file, and gets that file's names
		name = w.plainName()
	}
	if w.job.Format == cuda.Object { // host and device code must agree on the names
		frontEnd = "-Xcudafe"
	}
	a.add(frontEnd, "--orig_src_file_name,"+name+",--orig_src_path_name,"+name)
	if t.has("frandom-seed") && !w.options.Has("frandom-seed") {
		// Units that are linked together need different seeds.
		sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", w.job.Source, w.job.Defines, w.job.Names))
		a.add(frontEnd, fmt.Sprint("--frandom-seed,", binary.BigEndian.Uint32(sum[:])>>1))
	}
	a.addHost("-Wno-builtin-macro-redefined", "-D__BASE_FILE__="+cString(w.name()))
}

// mapsMacros reports whether the host compiler has -fmacro-prefix-map, which came with gcc 8.
func (t *Toolchain) mapsMacros() bool {
	version, _ := strconv.Atoi(valueAfter(t.Settings, roleCICC+": --gnu_version=")) // none for clang
	return !t.GCC || version >= 80000
}

// formatResponse quotes words as gcc and clang read them.
func formatResponse(words []string) []byte {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	var text []byte
	for _, word := range words {
		text = fmt.Appendf(text, "\"%s\"\n", escape.Replace(word))
	}
	return text
}
