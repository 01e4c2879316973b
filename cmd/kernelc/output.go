package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/term"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/atomicfile"
	"github.com/kernelc/kernelc/internal/base/errs"
)

// stdio is the path that stands for standard input or output.
const stdio = "-"

// outputPath returns where the image of req goes, given the value of -o.
func outputPath(flag string, req compiler.Request) string {
	source := filepath.Base(cmp.Or(req.File, req.Name))
	name := strings.TrimSuffix(source, filepath.Ext(source)) + "." + string(cmp.Or(req.Emit, compiler.Cubin))
	if flag == "" {
		return name
	}
	if info, err := os.Stat(flag); err == nil && info.IsDir() && flag != stdio {
		return strings.TrimSuffix(flag, "/") + "/" + name
	}
	return orStdout(flag)
}

// orStdout returns stdio for the other names of standard output.
func orStdout(path string) string {
	if path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1" {
		return stdio
	}
	return path
}

// checkOutput refuses, before any work is done, an output that would destroy
// an input or garble other output. An input of "" is standard input.
func (a *app) checkOutput(path string, json, binary bool, inputs ...string) error {
	if path == stdio {
		switch {
		case json:
			return usagef("standard output cannot take both the file and --json; name a file")
		case binary && term.IsTerminal(int(os.Stdout.Fd())):
			return usagef("standard output is a terminal, and this file is not text; name a file or redirect it")
		}
		return nil
	}
	output, err := os.Stat(path)
	if err != nil || !output.Mode().IsRegular() {
		return nil
	}
	for _, name := range inputs {
		input, err := os.Stat(name)
		if name == "" {
			input, err = a.stdin.Stat()
		}
		if err == nil && os.SameFile(input, output) {
			return usagef("writing %s would overwrite the input %s; name another output", path, cmp.Or(name, "on standard input"))
		}
	}
	return nil
}

func (s *session) writeImage(path string, image []byte) error {
	if path != stdio {
		return errs.Invalid(atomicfile.WriteBytes(path, image))
	}
	// A launcher joins the ranks' outputs, and one image is all that a reader can use.
	if s.speaks() {
		_, _ = s.stdout.Write(image) // A failed write shows in flush.
	}
	return nil
}
