package cuda

import "strings"

// CompileError reports that the compiler refused a source or its options.
type CompileError struct {
	// Name is the source's file name.
	Name        string
	Diagnostics []Diagnostic
	// Log is the compiler's own text.
	Log string
	// Command is the compiler's command line.
	Command string
	// Hint is the next step, where the log does not make it plain.
	Hint string
}

func (e *CompileError) Error() string {
	return e.Name + " did not compile" + details(e.Log, e.Command, e.Hint)
}

// The severities of a Diagnostic.
const (
	SeverityError   = "error"
	SeverityWarning = "warning"
	SeverityNote    = "note"
)

// Diagnostic is one message of a compiler. File and Line are zero where the
// message names no place.
type Diagnostic struct {
	File     string
	Line     int
	Severity string
	Message  string
}

// ToolchainError reports that the machine is at fault and not the source: a
// compiler is missing, unidentifiable, unsupported or was killed, or has no
// scratch directory.
type ToolchainError struct {
	// Problem says what failed.
	Problem string
	// Command and Output are those of the process that failed, if one did.
	Command, Output string
	// Hint is the next step.
	Hint string
	// Err is the cause, if there is one, such as an exit status.
	Err error
}

func (e *ToolchainError) Error() string {
	text := e.Problem
	if e.Err != nil && !strings.Contains(text, e.Err.Error()) {
		text += ": " + e.Err.Error()
	}
	if e.Command == "" && e.Output == "" && e.Hint != "" {
		return text + "; " + e.Hint
	}
	return text + details(e.Output, e.Command, e.Hint)
}

func (e *ToolchainError) Unwrap() error { return e.Err }

func details(output, command, hint string) string {
	var b strings.Builder
	if output = strings.TrimSpace(output); output != "" {
		b.WriteString("\n" + output)
	}
	if command != "" {
		b.WriteString("\ncommand: " + command)
	}
	if hint != "" {
		b.WriteString("\nhint: " + hint)
	}
	return b.String()
}
