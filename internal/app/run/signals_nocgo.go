//go:build !cgo

package run

// restoreSignals does nothing, since Go does not tell what it found at its start.
func restoreSignals() {}
