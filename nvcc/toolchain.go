package nvcc

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// Toolchain describes what one nvcc really runs. It is plain data, which may
// be remembered under SearchKey for as long as the status of Programs and
// Watch, and Fingerprint if Scripted, stay the same.
type Toolchain struct {
	// Path is nvcc as it was found.
	Path string
	// Version is never empty: "13.0.88".
	Version string
	// Programs are the files whose content shapes the output. Wrappers of nvcc
	// and of the host compiler are not among them: they count by what they do.
	Programs []cuda.Program
	// Settings are the options that the programs get whatever the job, a
	// wrapper's included. They are free of the toolkit's own location.
	Settings []string

	// Watch lists further paths whose change calls for a new Identify: wrappers,
	// links, and absent files that would take a program's place.
	Watch []string
	// Scripted means that other programs may come to run while no known file
	// changes: nvcc or the host compiler is a wrapper, or ptxas is left to the PATH.
	Scripted bool
	// Fingerprint is what Resolve gave at the time.
	Fingerprint string
	// Location is where the toolkit's parts are, as nvcc spells it.
	Location []string
	// HostScripted means that the host compiler is a wrapper, and GCC that it
	// is gcc and not clang.
	HostScripted, GCC bool

	// IncludeDirs is the include path of the toolkit and the host compiler, in
	// order, without what SearchDirs adds. Those from index SystemFrom on are
	// system directories.
	IncludeDirs []string
	SystemFrom  int
	// Forced are the headers that every compile includes by itself.
	Forced []string
	// Archs are the targets that it supports.
	Archs []string
}

// Identify describes the toolchain behind the nvcc at path. It compiles
// nothing, and takes about a tenth of a second. Where nothing identifies the
// toolchain it fails, with the command, its status and its output.
func Identify(ctx context.Context, path string, env, hostOptions []string) (*Toolchain, error) {
	p, err := newProbe(path, env, hostOptions)
	if err != nil {
		return nil, err
	}
	defer p.close()
	r, err := p.resolve(ctx)
	if err != nil {
		return nil, err
	}
	here := r.variables["_HERE_"]
	entry, native := entryPoint(path)
	if !native {
		entry = realNVCC(here)
	}

	var host hostReport
	var archs []string
	group, asking := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		host, err = p.askHost(asking, p.hostQuestion())
		return err
	})
	group.Go(func() error {
		return ask(asking, p.command(entry, "--help"), func(answer result) bool {
			archs = parseArchs(answer.output)
			return len(archs) > 0
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	t := &Toolchain{
		Path:        path,
		Version:     r.version(),
		Settings:    r.allSettings(),
		Watch:       slices.Concat(linkChain(path), []string{here + "/nvcc.profile"}, r.absent, host.missing),
		Fingerprint: r.fingerprint,
		Location:    r.location(),
		GCC:         host.driver != "",
		IncludeDirs: host.dirs,
		SystemFrom:  firstSystemDir(host.dirs, r.steps[roleHost]),
		Forced:      r.forced(),
		Archs:       archs,
	}
	t.addProgram(roleNVCC, entry)
	t.addTools(r)
	t.addHost(r, host)
	if p.objects {
		if err := t.addObjectTools(ctx, p, r); err != nil {
			return nil, err
		}
	}
	t.Settings = append(t.Settings, scriptOptions(path)...)
	t.Scripted = !native || t.HostScripted || r.borrowsPtxas(envlist.Get(p.env, "PATH"))
	slices.Sort(t.Watch)
	t.Watch = slices.Compact(t.Watch)
	return t, nil
}

// realNVCC returns the binary in a toolkit's bin directory. A site may have
// renamed it to put a script in its place.
func realNVCC(dir string) string {
	entries, _ := os.ReadDir(dir) // sorted, so nvcc itself comes before nvcc.real
	for _, entry := range entries {
		name, path := entry.Name(), dir+"/"+entry.Name()
		if strings.Contains(name, "nvcc") && !strings.HasPrefix(name, "__") && checkExecutable(path) == nil && !isScript(path) {
			return path
		}
	}
	return dir + "/nvcc"
}

func (t *Toolchain) addProgram(role, path string) {
	t.Programs = append(t.Programs, cuda.Program{Role: role, Path: path})
}

func (t *Toolchain) addTool(role, path string) {
	t.addProgram(role, path)
	for i, target := range scriptTargets(path, role) {
		t.addProgram(role+" target "+strconv.Itoa(i+1), target)
	}
}

func (t *Toolchain) addTools(r *resolved) {
	for _, role := range []string{roleCICC, rolePtxas, roleFatbinary} {
		if path, ok := r.programs[role]; ok {
			t.addTool(role, path)
		}
	}
	dir := r.variables["NVVMIR_LIBRARY_DIR"]
	entries, _ := os.ReadDir(dir) // cicc says so if it misses libdevice
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".bc") {
			t.addProgram(roleLibdevice, dir+"/"+entry.Name())
		}
	}
}

// scriptTargets returns the programs that a script in a tool's place may stand
// for: those named like the tool that it mentions or that lie beside it. Unlike
// nvcc and gcc, these tools cannot be asked what they are without being run.
func scriptTargets(path, tool string) []string {
	if !isScript(path) {
		return nil
	}
	text, _ := os.ReadFile(path) // whoever hashes it reports this
	candidates := strings.FieldsFunc(string(text), func(c rune) bool { return c == '=' || isSpecial(c) })
	dir := path[:strings.LastIndexByte(path, '/')]
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		candidates = append(candidates, dir+"/"+entry.Name())
	}
	return slices.DeleteFunc(candidates, func(c string) bool {
		return !filepath.IsAbs(c) || !strings.Contains(filepath.Base(c), tool) || checkExecutable(c) != nil || paths.Same(c, path)
	})
}

// scriptOptions returns the compiler options that a wrapper spells out. It may
// add them only to real compiles, which --dryrun would not show.
func scriptOptions(path string) []string {
	if !isScript(path) {
		return nil
	}
	text, _ := os.ReadFile(path) // it has just been run
	var options []string
	for word := range strings.FieldsFuncSeq(string(text), func(c rune) bool { return strings.ContainsRune(" \t\r\n\"';", c) }) {
		if _, value, ok := strings.Cut(word, "_FLAGS="); ok {
			word = value
		}
		parsed, _ := cmdline.Parse([]string{word, "1"}) // with a value to spare, it cannot fail
		o := parsed[0]
		// Words such as -e, -x and -lt are more likely the shell's.
		shells := len(word) <= 2 || o.Name == "library"
		if !shells && (o.PreprocessorFlag() != "" || parsed[:1].Opaque() == "") {
			options = append(options, "wrapper: "+word)
		}
	}
	return options
}

func (t *Toolchain) addHost(r *resolved, host hostReport) {
	called := r.programs[roleHost]
	t.Watch = append(t.Watch, linkChain(called)...)
	driver, _ := lookPath(host.driver, r.variables["PATH"])
	if driver != "" && !isScript(driver) {
		t.addProgram(roleHost, driver)
	}
	t.addProgram(roleCC1, host.cc1)
	t.HostScripted = r.hostScripted
	for _, option := range host.options {
		t.Settings = append(t.Settings, roleCC1+": "+r.portable(option))
	}
	for _, dir := range host.dirs {
		t.Settings = append(t.Settings, "include path: "+r.portable(dir))
	}
	if t.GCC {
		t.Forced = append([]string{"stdc-predef.h"}, t.Forced...)
	}
}

// firstSystemDir returns how many leading dirs came from -I.
func firstSystemDir(dirs, preprocess []string) int {
	n := 0
	for i, dir := range dirs {
		if slices.Contains(preprocess, "-I"+dir) {
			n = i + 1
		}
	}
	return n
}

// parseArchs returns the real architectures that the text of --help allows.
// Unlike --list-gpu-code, it has those with a suffix.
func parseArchs(help string) []string {
	var archs []string
	for _, values := range regexp.MustCompile(`Allowed values for this option:[^.]*`).FindAllString(help, -1) {
		archs = append(archs, regexp.MustCompile(`\bsm_\d+[af]?\b`).FindAllString(values, -1)...)
	}
	slices.SortFunc(archs, compareArchs)
	return slices.Compact(archs)
}

func compareArchs(a, b string) int {
	digits := func(arch string) int { return len(strings.TrimRight(arch, "af")) }
	return cmp.Or(cmp.Compare(digits(a), digits(b)), cmp.Compare(a, b))
}
