// Package nvrtccall describes a call: a compile that another program asked of its
// own NVRTC, and that must give just what that library would. No option is
// translated, and no header or directory is added.
//
// A call is an ordinary request whose first option is --libnvrtc=PATH. So manifests,
// ranks and workers carry it as they do any other.
package nvrtccall

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// Format is that of a call's job. Its image is the encoded [Outputs].
const Format cuda.Format = "nvrtc-outputs"

// DefaultName is what NVRTC calls a program that has no name.
const DefaultName = "default_program"

const libraryOption = "--libnvrtc="

// Words returns the options of a request that passes options to the NVRTC at a path.
func Words(library string, options []string) []string {
	return append([]string{libraryOption + library}, options...)
}

// Is reports whether a request with these options is a call.
func Is(words []string) bool { return len(words) > 0 && strings.HasPrefix(words[0], libraryOption) }

// Library returns the path of a call's NVRTC.
func Library(words []string) string { return strings.TrimPrefix(words[0], libraryOption) }

// ErrOption is wrapped by the error for an option that is not known to be safe to cache.
var ErrOption = errors.New("is not cached")

// Options are what a cache must know of a call's options.
type Options struct {
	// Arch is the target as it was typed, or "default".
	Arch string
	// Include, Forced and Defines are the values of -I, -include and -D.
	Include, Forced, Defines []string
	// Portable are the options, without the library and the values of -I.
	Portable []string
	// Debug says that the outputs name the source and its headers. Opaque says that
	// they may also name the working directory, in a form that cannot be searched.
	Debug, Opaque bool
}

// The options that read no file but headers, and write none. Those for precompiled
// headers and for timing are missing on purpose.
const (
	switches = `--device-c -dc --device-w -dw --extensible-whole-program -ewp --use_fast_math -use_fast_math
		--extra-device-vectorization -extra-device-vectorization --no-cache -no-cache --no-source-include -no-source-include
		--disable-warnings -w --restrict -restrict --device-as-default-execution-space -default-device
		--device-int128 -device-int128 --device-float128 -device-float128 --display-error-number -err-no
		--no-display-error-number -no-err-no --fdevice-syntax-only -fdevice-syntax-only --minimal -minimal
		--gen-opt-lto -gen-opt-lto --Wreorder -Wreorder`
	debugSwitches  = "--generate-line-info -lineinfo"
	opaqueSwitches = "--device-debug -G --dlink-time-opt -dlto --optix-ir -optix-ir"
	withValue      = `--gpu-architecture -arch --include-path -I --pre-include -include --define-macro -D --undefine-macro -U
		--ptxas-options -Xptxas --relocatable-device-code -rdc --dopt -dopt --Ofast-compile -Ofc --maxrregcount -maxrregcount
		--ftz -ftz --prec-sqrt -prec-sqrt --prec-div -prec-div --fmad -fmad --modify-stack-limit -modify-stack-limit
		--jump-table-density -jtd --device-stack-protector -device-stack-protector --frandom-seed -frandom-seed --std -std
		--builtin-move-forward -builtin-move-forward --builtin-initializer-list -builtin-initializer-list
		--optimization-info -opt-info --diag-error -diag-error --diag-suppress -diag-suppress --diag-warn -diag-warn
		--brief-diagnostics -brief-diag --split-compile -split-compile --warning-as-error -Werror`
)

// listed runs several times for each option of each hit, and so allocates nothing.
func listed(name, list string) bool {
	if !strings.Contains(list, name) {
		return false
	}
	for word := range strings.FieldsSeq(list) {
		if word == name {
			return true
		}
	}
	return false
}

// Parse reads a call's options as NVRTC does, which is not as nvcc does: a comma splits no value.
func Parse(words []string) (*Options, error) {
	if !Is(words) {
		return nil, errors.New("the options of a call begin with " + libraryOption)
	}
	o := &Options{Arch: "default"}
	for rest := words[1:]; len(rest) > 0; rest = rest[1:] {
		word := trim(rest[0])
		if listed(word, switches+" "+debugSwitches+" "+opaqueSwitches) {
			o.Opaque = o.Opaque || listed(word, opaqueSwitches)
			o.Debug = o.Debug || o.Opaque || listed(word, debugSwitches)
			o.Portable = append(o.Portable, rest[0])
			continue
		}
		typed := rest[:1]
		name, value, joined := cutValue(word)
		if !joined && len(rest) > 1 {
			typed, rest = rest[:2], rest[1:]
			value = rest[0]
		}
		if !o.add(name, value, typed) {
			return nil, fmt.Errorf("a compile with the option %q %w", word, ErrOption)
		}
	}
	return o, nil
}

func trim(word string) string { return strings.Trim(word, " \t") }

func cutValue(word string) (name, value string, joined bool) {
	if len(word) > 2 && listed(word[:2], "-D -U -I") && word[2] != '=' {
		return word[:2], trim(word[2:]), true
	}
	return strings.Cut(word, "=")
}

// add reports whether an option with a value is understood.
func (o *Options) add(name, value string, typed []string) bool {
	if !listed(name, withValue) || value == "" {
		return false
	}
	switch name {
	case "--include-path", "-I":
		o.Include, o.Portable = append(o.Include, value), append(o.Portable, "-I")
		return value == strings.TrimSpace(value) // NVRTC drops the blanks of some spellings only
	case "--pre-include", "-include":
		o.Forced = append(o.Forced, value)
	case "--define-macro", "-D":
		o.Defines = append(o.Defines, value)
	case "--gpu-architecture", "-arch":
		o.Arch = cmp.Or(trim(value), o.Arch)
	case "--ptxas-options", "-Xptxas":
		passed, err := cmdline.Parse([]string{"--ptxas-options=" + strings.Join(strings.Fields(value), ",")})
		if err != nil || passed.Opaque() != "" {
			return false
		}
	}
	o.Portable = append(o.Portable, typed...)
	return true
}

// NameDir returns the directory in which NVRTC looks for the quoted includes of a
// program with an absolute name, and otherwise "".
func NameDir(name string) string {
	if !strings.HasPrefix(name, "/") {
		return ""
	}
	return name[:max(1, strings.LastIndexByte(name, '/'))]
}
