package cmdline

import "strings"

// Added returns those options behind a toolchain's settings that make the output
// record where the source's lines are. A wrapper, nvcc.profile or a script in the host
// compiler's place may add them to every compile. A setting is "PROGRAM: OPTION".
func Added(settings []string) (added List) {
	for _, setting := range settings {
		switch program, word, _ := strings.Cut(setting, ": "); {
		case setting == "cicc: -generate-line-info", setting == "cicc: -g":
			added = added.With("generate-line-info", "")
		case setting == "cicc: -show-src":
			added = added.With("source-in-ptx", "")
		case setting == "cicc: --device-c":
			added = added.With("device-c", "")
		case setting == "cicc: -olto", setting == "cicc: -lto":
			added = added.With("dlink-time-opt", "")
		case program == "ptxas" && matches(word, ptxasDebug):
			added = added.With("ptxas-options", word)
		case program == "cc1plus" && matches(word, hostDebug+" -debug-info-kind=*") && !matches(word, "-g0 -gcc*"):
			added = added.With("debug", "")
		case program == "wrapper": // which may keep it for real compiles
			if o, _ := Parse([]string{word}); o.Debug() || o.Relocatable() || o.Has("debug", "source-in-ptx", "dlink-time-opt", "lto") {
				added = append(added, o...)
			}
		}
	}
	return added
}
