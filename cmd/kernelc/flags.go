package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
)

// addRequestFlags adds the flags that shape requests, the same for every command.
func addRequestFlags(cmd *cobra.Command, o *manifest.Overrides) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(archFlag{&o.Archs}, "arch", "target, such as sm_90; several are separated by commas (default: this node's GPUs)")
	flags.VarP(listFlag{&o.Include}, "include", "I", "search `DIR` for headers")
	flags.VarP(listFlag{&o.Defines}, "define", "D", "define a macro, as `NAME[=VALUE]`")
	flags.Var(listFlag{&o.Names}, "name", "instantiate the kernel `EXPR`, such as 'gemm<float, 128>', and report its symbol")
	addChoice(cmd, &o.Backend, "backend", "compiler (default: nvcc, or nvrtc where there is none)", compiler.Backends()...)
	addChoice(cmd, &o.Emit, "emit", "format of the image (default: cubin)", compiler.Cubin, compiler.PTX, compiler.Fatbin, compiler.LTOIR, compiler.Object)
}

func addJSONFlag(cmd *cobra.Command, json *bool) {
	cmd.Flags().BoolVar(json, "json", false, "print the results as JSON")
}

// splitAtDash separates a command's own arguments from the compiler's options.
func splitAtDash(cmd *cobra.Command, args []string) (own, options []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// A listFlag takes each value as typed. It is pflag's string array without the
// CSV writer that every start would set up to print an empty default.
type listFlag struct{ list *[]string }

func (f listFlag) Type() string          { return "stringArray" } // so that completion offers it again
func (f listFlag) String() string        { return strings.Join(*f.list, " ") }
func (f listFlag) Set(text string) error { *f.list = append(*f.list, text); return nil }

type archFlag struct{ archs *[]string }

func (f archFlag) Type() string   { return "ARCH" }
func (f archFlag) String() string { return strings.Join(*f.archs, ",") }

func (f archFlag) Set(text string) error {
	archs, err := manifest.ParseArchs(f.String() + "," + text)
	*f.archs = archs
	return err
}

type choiceFlag[T ~string] struct {
	value   *T
	choices []string
}

func addChoice[T ~string](cmd *cobra.Command, value *T, name, usage string, choices ...T) {
	f := choiceFlag[T]{value: value}
	for _, choice := range choices {
		f.choices = append(f.choices, string(choice))
	}
	cmd.Flags().Var(f, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp))
}

func (f choiceFlag[T]) Type() string   { return strings.Join(f.choices, "|") }
func (f choiceFlag[T]) String() string { return string(*f.value) }

func (f choiceFlag[T]) Set(text string) error {
	choice := strings.ToLower(text)
	if !slices.Contains(f.choices, choice) {
		return fmt.Errorf("choose from %s", strings.Join(f.choices, ", "))
	}
	*f.value = T(choice)
	return nil
}
