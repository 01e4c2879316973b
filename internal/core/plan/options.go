package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// maxOptionFiles bounds the options files of one request, which may name each other.
const maxOptionFiles = 64

// gatherOptions takes options from all the places that they come from, in the
// order in which nvcc would see them. Options files are read now, so that the key
// holds what the compiler gets.
func (d *Draft) gatherOptions(backend Backend) (all cmdline.Options, readFiles bool, err error) {
	files := 0
	read := func(_ cmdline.Option, name string) ([]string, error) {
		files++
		if files > maxOptionFiles {
			return nil, fmt.Errorf("more than %d options files; does %s name itself?", maxOptionFiles, name)
		}
		return readOptions(d.Dir, name)
	}
	before, beforeErr := backend.Before.options()
	after, afterErr := backend.After.options()
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return all, false, err
	}
	lists := [...]cmdline.List{before, d.options, after}
	for i := range lists {
		if lists[i], err = lists[i].Expand(read); err != nil {
			return all, false, err
		}
	}
	all.Add(lists[0])
	all.Include, all.Defines = append(all.Include, d.Include...), append(all.Defines, d.Defines...)
	all.Add(lists[1])
	all.Add(lists[2])
	// Only the order among definitions of one macro means anything.
	slices.SortStableFunc(all.Defines, func(a, b string) int { return strings.Compare(cmdline.MacroName(a), cmdline.MacroName(b)) })
	return all, files > 0, nil
}

func (v Variable) options() (cmdline.List, error) {
	words, err := v.words()
	if err != nil {
		return nil, err
	}
	return cmdline.Parse(words)
}

func (v Variable) words() ([]string, error) {
	words, err := shellquote.Split(v.Value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.Name, err)
	}
	return words, nil
}

func readOptions(dir, name string) ([]string, error) {
	text, _, err := readFile(dir, name)
	if err != nil {
		return nil, err
	}
	if slices.Contains(text, 0) {
		return nil, fmt.Errorf("options file %s holds a NUL byte, as UTF-16 does; save it as UTF-8", name)
	}
	return Variable{"options file " + name, strings.NewReplacer("\r", "", "\uFEFF", "").Replace(string(text))}.words()
}

// targets returns the architectures of a request, which its options may name too.
func targets(arch string, fromOptions []string, format cuda.Format) ([]string, error) {
	if arch == "" && len(fromOptions) == 0 {
		return nil, errors.New("no architecture was given; name one, such as sm_90")
	}
	if arch == "" {
		arch = fromOptions[0]
	}
	archs, err := toolkit.ParseArchs(strings.Split(arch, ","))
	if err != nil {
		return nil, err
	}
	for _, other := range fromOptions {
		if again, _ := toolkit.ParseArchs(strings.Split(other, ",")); !slices.Equal(again, archs) {
			return nil, fmt.Errorf("the architecture is %s, but an option asks for %s", arch, other)
		}
	}
	if len(archs) > 1 && !format.HoldsSeveralArchs() {
		return nil, fmt.Errorf("a %s has one architecture, not %s; only a fatbin has several, alone or in an object", format, arch)
	}
	return archs, nil
}
