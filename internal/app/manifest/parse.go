package manifest

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/tuning/variant"
)

// kernel is one item of a manifest, with all that it inherits.
type kernel struct {
	line                    int
	file, source, name, dir string
	headers                 map[string]string
	tune                    *tuneSection
	embedded                fs.FS

	archs                   []string
	backend                 compiler.Backend
	emit                    compiler.Format
	include, options, names []string
	defines                 []define
	where                   []expr.Source
}

// define is one macro with the values that it takes, each as NAME or NAME=VALUE.
type define = variant.Define

func commonKeys() []string {
	return []string{"arch", "backend", "emit", "include", "defines", "options", "names", "where"}
}

// parse returns the kernels of a manifest that lies in dir.
func parse(text, dir string, o Overrides) ([]kernel, error) {
	root, err := document.Parse(text)
	if err != nil {
		return nil, err
	}
	if root.Kind != document.Map {
		return nil, document.Errorf(root.Line, "a manifest is a mapping with the key kernels, but this file holds %s", root.Kind)
	}
	if err := checkVersion(root); err != nil {
		return nil, err
	}
	r := newReader(root, &err, append(commonKeys(), "kernels", "version")...)
	defaults := r.common()
	if err != nil {
		return nil, err
	}
	if r.values["kernels"] == nil {
		return nil, document.Errorf(root.Line, "the manifest lists no kernels; add `kernels: [{file: NAME.cu}]`")
	}
	var kernels []kernel
	var total budget
	for _, item := range items(r.values["kernels"]) {
		k, err := parseKernel(item, defaults, dir)
		if err == nil {
			err = total.charge(&k, 1)
		}
		if err != nil {
			return nil, err
		}
		k.override(o)
		kernels = append(kernels, k)
	}
	return kernels, nil
}

// checkVersion comes first, since a later version will have unknown keys.
func checkVersion(root *document.Node) error {
	version := field(root, "version")
	if version == nil || version.Unset() {
		return nil
	}
	if number, err := strconv.ParseFloat(version.Text, 64); err != nil || number != formatVersion {
		return document.Errorf(version.Line, "this kernelc reads manifests of version %d, not %q; use a newer kernelc", formatVersion, version.Text)
	}
	return nil
}

func field(n *document.Node, key string) *document.Node {
	for _, f := range n.Fields {
		if strings.EqualFold(f.Key, key) {
			return f.Value
		}
	}
	return nil
}

func parseKernel(item *document.Node, defaults kernel, dir string) (kernel, error) {
	r := &reader{map[string]*document.Node{"file": item}, new(error)}
	if item.Kind == document.Map {
		r = newReader(item, r.err, append([]string{"file", "source", "name", "dir", "embed", "headers", "inherit", "tune"}, commonKeys()...)...)
	} else if item.Kind != document.Scalar {
		r.fail(item, "a kernel is a mapping or a file name, not %s", item.Kind)
	}
	k := r.common()
	k.line = item.Line
	k.file, k.source, k.name = r.text("file"), r.text("source"), r.text("name")
	k.dir = join(dir, r.text("dir"))
	k.headers, k.tune = r.headers(), r.tune(k.dir)
	if root := r.text("embed"); root != "" {
		root = join(k.dir, root)
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			r.fail(r.values["embed"], "embed: %s is not a directory", root)
		}
		k.embedded = os.DirFS(root)
	}
	inherit := r.choice("inherit", "true", "false") != "false"
	switch {
	case *r.err != nil:
		return kernel{}, *r.err
	case (k.file == "") == (k.source == "") && !nvrtccall.Is(k.options): // NVRTC compiles an empty source too
		return kernel{}, document.Errorf(item.Line, "a kernel needs either file or source")
	}

	// Generated source is often replayed where the recorded job's directory is gone.
	if k.file == "" && k.dir != dir {
		if _, err := os.Stat(k.dir); err != nil {
			k.dir = dir
		}
	}
	if inherit {
		if k.dir != dir {
			defaults.include = under(dir, defaults.include)
		}
		k.inherit(defaults)
	}
	return k, nil
}

func (k *kernel) inherit(defaults kernel) {
	if len(k.archs) == 0 {
		k.archs = defaults.archs
	}
	k.backend = cmp.Or(k.backend, defaults.backend)
	k.emit = cmp.Or(k.emit, defaults.emit)
	k.include = slices.Concat(defaults.include, k.include)
	k.options = slices.Concat(defaults.options, k.options)
	k.names = slices.Concat(defaults.names, k.names)
	k.defines = redefine(defaults.defines, k.defines)
	k.where = slices.Concat(defaults.where, k.where)
}

func (k *kernel) override(o Overrides) {
	base := *k
	if len(o.Archs) > 0 {
		options, _ := cmdline.Parse(base.options) // the compile reports an incomplete option
		base.options = slices.DeleteFunc(options, func(o cmdline.Option) bool { return o.Name == "gpu-architecture" }).Words()
	}
	k.archs, k.backend, k.emit, k.where = o.Archs, o.Backend, o.Emit, nil
	k.include, k.options, k.names, k.defines = o.Include, o.Options, o.Names, fixed(o.Defines)
	k.inherit(base)
}

// redefine returns those of base that newer does not name, and then newer.
func redefine(base, newer []define) []define {
	named := make(map[string]bool, len(newer))
	for _, d := range newer {
		named[d.Name] = true
	}
	kept := slices.DeleteFunc(slices.Clone(base), func(d define) bool { return named[d.Name] })
	return append(kept, newer...)
}

// fixed turns NAME[=VALUE] texts into defines of one value each.
func fixed(texts []string) []define {
	var defines []define
	for _, text := range texts {
		name, _, _ := strings.Cut(text, "=")
		defines = append(defines, define{Name: name, Choices: []string{text}})
	}
	return defines
}
