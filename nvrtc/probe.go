package nvrtc

import (
	"context"
	"fmt"
	"strings"

	"github.com/kernelc/kernelc/cuda"
)

// findings are what only a compile shows of a library.
type findings struct {
	version string // with its patch number, which only the banner of PTX gives
	traces  bool   // a trace shows even the files that it only tests for
	err     error
}

// probed waits for the test compile, which no other may overtake. One that failed is tried again.
func (a *api) probed() findings {
	a.probing.Lock()
	defer a.probing.Unlock()
	if a.found.version == "" {
		found, err := onThread(context.Background(), a.libc, nil, a.probe)
		if err != nil {
			return findings{version: a.release.String(), err: errUnusable(a.path, err)}
		}
		a.found = found
	}
	return a.found
}

// probe also shows that the library reads its files through the confinement.
func (a *api) probe() (findings, error) {
	job := &cuda.Job{Headers: map[string][]byte{"dir/a.h": []byte(`#include "b.h"`), "dir/b.h": nil}}
	const absent = "/dev/null/probe.h"
	options := a.release.fixedOptions()
	if a.release.hasOption("--minimal") {
		options = append(options, "--minimal")
	}
	result := a.run(newView(context.Background(), job, nil), unit{name: "probe.cu", source: "#include \"dir/a.h\"\n#if __has_include(\"" + absent + "\")\n#endif", options: options})
	found := findings{version: a.release.String()}
	if result.status != success {
		return found, fmt.Errorf("a trivial compile failed with %s: %s", a.describe(result.status), result.log)
	}
	_, found.traces = result.trace.files[absent]
	if _, rest, ok := strings.Cut(string(result.ptx), ", V"+found.version+"."); ok {
		patch, _, _ := strings.Cut(rest, "\n")
		found.version += "." + strings.TrimSpace(patch)
	}
	return found, nil
}

func (l *Library) version() string { return l.api.probed().version }
