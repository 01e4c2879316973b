package dropin

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/kernelc/kernelc/cuda"
)

// A rule describes the dependency file that -MD or -MMD asks for.
type rule struct {
	// kind is the long name of that option, or "" if there is none.
	kind         string
	file, target string
	// phony adds an empty rule for each header, as -MP does.
	phony bool
}

const withoutSystemHeaders = "generate-nonsystem-dependencies-with-compile"

// complete fills in what nvcc derives from the object's path.
func (r *rule) complete(p *parser, output string) error {
	switch {
	case *r == rule{}:
		return nil
	case r.kind == "" || p.phase != "compile" || p.outputDir != "":
		return errors.New("its options for a dependency file do not go with a plain -c")
	case p.output == "":
		output = filepath.Base(output)
	}
	r.target = cmp.Or(r.target, output)
	r.file = cmp.Or(r.file, strings.TrimSuffix(output, filepath.Ext(output))+".d")
	return nil
}

// write writes the file as nvcc does, which escapes nothing but the spaces in a prerequisite.
func (r *rule) write(source string, headers []cuda.Header) error {
	if headers == nil {
		return errors.New("the compile could not be watched for its headers")
	}
	var rule, phony strings.Builder
	escape := func(path string) string { return strings.ReplaceAll(path, " ", `\ `) }
	rule.WriteString(r.target + " : " + escape(source))
	listed := map[string]bool{source: true}
	for _, h := range headers {
		if listed[h.Path] || h.System && r.kind == withoutSystemHeaders {
			continue
		}
		listed[h.Path] = true
		rule.WriteString(" \\\n    " + escape(h.Path))
		if r.phony {
			phony.WriteString("\n" + escape(h.Path) + ":\n")
		}
	}
	return os.WriteFile(r.file, []byte(rule.String()+"\n"+phony.String()), 0o666)
}
