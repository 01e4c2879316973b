package cpp

import "slices"

// ExpandsOwnPath reports whether the path of the main source, u, can reach its code
// through u itself or through the given headers. What __FILE__ means in the
// headers' own code is no part of that.
func (u *Unit) ExpandsOwnPath(headers []*Unit) bool {
	if u.pathInCode || u.builtinPath {
		return true
	}
	all := []*Unit{u}
	for _, header := range headers {
		// As a default argument, __builtin_FILE gives the caller's path.
		if header.builtinPath || slices.Contains(header.pieces, "__BASE_FILE__") {
			return true
		}
		all = append(all, &Unit{macros: header.macros, path: header.path, pastes: header.pastes})
	}
	return slices.ContainsFunc(all, func(home *Unit) bool { return home.path && reachesCode(home, pathNames, all) })
}
