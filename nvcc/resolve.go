package nvcc

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/envlist"
)

// Resolution says what an nvcc runs at this moment.
type Resolution struct {
	// Fingerprint changes when a wrapper turns to other programs or adds other
	// options. It does not cover the content of those programs.
	Fingerprint string
	// DefaultArch is the target of a command line that names none.
	DefaultArch string
}

// Resolve asks the nvcc at path what it would run, by one call of
// nvcc --dryrun. A host compiler that is a script is asked too.
func Resolve(ctx context.Context, path string, env, hostOptions []string) (*Resolution, error) {
	p, err := newProbe(path, env, hostOptions)
	if err != nil {
		return nil, err
	}
	defer p.close()
	r, err := p.resolve(ctx)
	if err != nil {
		return nil, err
	}
	return &Resolution{Fingerprint: r.fingerprint, DefaultArch: valueAfter(r.steps[rolePtxas], "-arch=")}, nil
}

// VersionText returns what the nvcc at path prints for --version. It tries again
// where the output is lost, and fails unless the text mentions version.
func VersionText(ctx context.Context, path string, env []string, version string) (string, error) {
	p, err := newProbe(path, env, nil)
	if err != nil {
		return "", err
	}
	defer p.close()
	var text string
	c := p.nvccCommand("--version")
	c.stdoutOnly = true
	err = ask(ctx, c, func(answer result) bool {
		text = answer.output
		return answer.status == 0 && strings.Contains(text, version)
	})
	return text, err
}

// probe asks a toolchain about itself. No question looks like a device compile
// or starts cicc or ptxas.
type probe struct {
	nvcc    string
	options []string
	env     []string
	scratch string
	objects bool // the host options had -c
}

func newProbe(path string, env, hostOptions []string) (*probe, error) {
	if _, err := parseOptions("", env, hostOptions); err != nil {
		return nil, err
	}
	scratch, err := makeScratch(env)
	if err != nil {
		return nil, err
	}
	program, env := Invocation(path, Environ(env))
	// The caller accounts for the include paths, which may change with each compile.
	env = envlist.Without(env, "CPATH", "CPLUS_INCLUDE_PATH")
	p := &probe{nvcc: program, env: env, scratch: scratch, objects: slices.Contains(hostOptions, objectOption)}
	p.options = slices.DeleteFunc(slices.Clone(hostOptions), func(word string) bool { return word == objectOption })
	if err := os.WriteFile(p.source(), nil, 0o600); err != nil {
		p.close()
		return nil, scratchError(scratch, err)
	}
	return p, nil
}

func (p *probe) close()         { _ = os.RemoveAll(p.scratch) }
func (p *probe) source() string { return filepath.Join(p.scratch, "probe") }

func (p *probe) command(args ...string) command {
	return command{args: args, env: p.env, scratch: p.scratch}
}

func (p *probe) nvccCommand(args ...string) command {
	return p.command(slices.Concat([]string{p.nvcc}, p.options, args)...)
}

// ask runs c until understood accepts the result. On busy nodes output gets
// lost, and a second try costs less than a failed job.
func ask(ctx context.Context, c command, understood func(result) bool) error {
	const tries, pause = 3, 50 * time.Millisecond
	for try := 1; ; try++ {
		r, err := c.run(ctx)
		if err != nil {
			return err
		}
		if understood(r) {
			return nil
		}
		if try == tries {
			return unidentified(c, r)
		}
		if backoff.Sleep(ctx, pause) != nil {
			return context.Cause(ctx)
		}
	}
}

func unidentified(c command, r result) error {
	e := &cuda.ToolchainError{
		Problem: "cannot identify the toolchain of " + c.args[0],
		Command: c.String(),
		Output:  strings.ToValidUTF8(r.output, "?"),
		Hint:    "set KERNELC_NVCC to a CUDA toolkit's bin/nvcc, or to a wrapper that passes on all arguments and output",
		Err:     r.err(),
	}
	if strings.Contains(r.output, "host compiler") {
		e.Hint = hostCompilerHint
	}
	if strings.TrimSpace(r.output) == "" {
		e.Output = "(no output)"
	}
	return e
}

// resolved is a plan whose programs have been looked up.
type resolved struct {
	plan
	programs     map[string]string // by role
	absent       []string          // where a new file would take a program's place
	hostScripted bool
	fingerprint  string
}

func (p *probe) resolve(ctx context.Context) (*resolved, error) {
	r := &resolved{programs: map[string]string{}}
	dryrun := p.nvccCommand("--dryrun", "-x", "cu", "-c", p.source(), "-o", p.source()+".o")
	err := ask(ctx, dryrun, func(answer result) bool {
		r.plan = parsePlan(answer.output)
		return answer.status == 0 && r.complete()
	})
	if err != nil {
		return nil, err
	}

	digest := sha256.New()
	fmt.Fprintf(digest, "%q\n", r.location())
	for _, role := range []string{roleHost, roleCICC, rolePtxas, roleFatbinary} {
		if r.steps[role] == nil {
			continue
		}
		path, absent := lookPath(r.steps[role][0], r.variables["PATH"])
		r.absent = append(r.absent, absent...)
		if checkExecutable(path) == nil {
			r.programs[role] = path
		} else if role != roleFatbinary { // a toolkit cut down for cubins may lack it
			return nil, &cuda.ToolchainError{
				Problem: fmt.Sprintf("%s needs %s, which is missing or not executable", p.nvcc, r.steps[role][0]),
				Hint:    "install the whole CUDA compiler and gcc, or load their modules",
			}
		}
		fmt.Fprintf(digest, "%s %q\n", role, path)
	}
	fmt.Fprintf(digest, "%q\n", r.allSettings())

	if r.hostScripted = isHostWrapper(r.programs[roleHost]); r.hostScripted {
		c := p.command(r.programs[roleHost], "-v", "-E", "-x", "c++", p.source(), "-o", p.source()+".ii")
		c.env = append(envlist.Without(c.env, "PATH"), "PATH="+r.variables["PATH"])
		host, err := p.askHost(ctx, c)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(digest, "%q %q %q\n", host.cc1, host.options, host.dirs)
	}
	r.fingerprint = hex.EncodeToString(digest.Sum(nil))
	return r, nil
}

// borrowsPtxas reports whether the toolkit lacks a ptxas, and so takes the one on path.
func (p plan) borrowsPtxas(path string) bool {
	own, _ := lookPath(p.steps[rolePtxas][0], strings.TrimSuffix(p.variables["PATH"], path))
	return own == ""
}

// location tells one installation of a toolkit from another.
func (p plan) location() []string {
	return []string{p.variables["_HERE_"], p.variables["CICC_PATH"], p.variables["NVVMIR_LIBRARY_DIR"]}
}

// allSettings returns each option of each step as "ROLE: OPTION".
func (p plan) allSettings() []string {
	var all []string
	for _, role := range []string{roleHost, roleCICC, rolePtxas, roleFatbinary} {
		for _, word := range p.settings(role) {
			if role != roleFatbinary || !strings.Contains(word, "tmpxft_") && !strings.HasPrefix(word, "--ident=") {
				all = append(all, role+": "+p.portable(word))
			}
		}
	}
	return all
}
