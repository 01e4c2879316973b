// Package cuda holds what the nvcc and NVRTC back ends share: the description
// of one compile, its result and its errors. It is all plain data. Programs
// that use package compiler need not import it.
package cuda

// Format is the kind of image that a compile produces.
type Format string

// The formats. Only nvcc produces Preprocessed, and Object, which is host code with a fatbin in it.
const (
	Cubin        Format = "cubin"
	PTX          Format = "ptx"
	Fatbin       Format = "fatbin"
	LTOIR        Format = "ltoir"
	Preprocessed Format = "preprocessed"
	Object       Format = "object"
)

// HoldsSeveralArchs reports whether one image can be for several architectures.
func (f Format) HoldsSeveralArchs() bool { return f == Fatbin || f == Object }

// Job describes one compile. Every string reaches the compiler as typed: none
// is split at commas or shown to a shell.
type Job struct {
	// Dir is the absolute directory that relative paths refer to.
	Dir string
	// File is the source's path as spelled, or "" for a source given as text.
	File string
	// Name is what diagnostics and __FILE__ call a source given as text.
	Name string
	// Source is the text. With File, it is what the caller read beforehand.
	Source []byte
	// SourcePath, if set, is a kept copy of a source given as text, for debug
	// information to name.
	SourcePath string
	// Headers are files in memory, by relative slash path. They act as one
	// directory, in which a source given as text lives and which is searched
	// before Include.
	Headers map[string][]byte

	// Include and SystemInclude are the directories of -I and -isystem.
	Include, SystemInclude []string
	// Forced are the headers of -include.
	Forced []string
	// Defines are NAME or NAME=VALUE.
	Defines []string
	// Options are all other words of the command line.
	Options []string
	// Names are expressions such as "ns::gemm<float, 128>" to instantiate.
	Names []string

	// Archs are targets as ParseArch gives them. Only Fatbin and Object take several.
	Archs  []string
	Format Format
	// CPUs, if set, are where child processes should run.
	CPUs []int
}

// Output is the result of a compile.
type Output struct {
	Image []byte
	// Log is the compiler's own text: warnings and remarks.
	Log string
	// Symbols maps each of Job.Names to its symbol in Image.
	Symbols map[string]string
	// Read lists the files that the preprocessor read, as it spelled them:
	// absolute or relative to Job.Dir. It leaves out the source and
	// Job.Headers.
	Read []string
	// Includes lists the #includes that the preprocessor carried out, and Strings
	// the pieces of the string literals in its output. Tried lists every path at
	// which the compiler looked for a file. Each is nil if it was not observed.
	Includes []Include
	Strings  map[string]bool
	Tried    []string
	// With Includes, Layout has a digest, for each file as the preprocessor named it,
	// of where its lines of code stood. AsksPosition says that the code can tell.
	Layout       map[string][32]byte
	AsksPosition bool
	// With Includes, Headers lists those of an Object, as nvcc -MD would.
	Headers []Header
	// Spills holds, by symbol, the functions that spill registers.
	Spills map[string]Spill
}

// An Include is one #include, with a computed name resolved.
type Include struct {
	// From is the file that holds it, as in Output.Read, or "" for the source.
	// With InMemory, it is a name in Job.Headers.
	From     string
	InMemory bool
	Name     string
	// Quoted tells "name" from <name>, and Next marks #include_next.
	Quoted, Next bool
}

// A Header is a file that was included, as the preprocessor spelled it.
type Header struct {
	Path string
	// System says that it was found in a system directory, so that nvcc -MMD leaves it out.
	System bool
}

// Spill counts the bytes of registers that a function moves to and from local memory.
type Spill struct{ Stores, Loads int }

// Program is a file of a toolchain whose content shapes the output.
type Program struct {
	// Role is "nvcc", "cicc", "ptxas", "libdevice", "cc1plus", "libnvrtc" and so on.
	Role string
	Path string
}
