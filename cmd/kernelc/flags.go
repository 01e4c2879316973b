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
	flags.Var(archFlag(&o.Archs), "arch", "target, such as sm_90; several are separated by commas (default: this node's GPUs)")
	flags.VarP(listFlag(&o.Include), "include", "I", "search `DIR` for headers")
	flags.VarP(listFlag(&o.Defines), "define", "D", "define a macro, as `NAME[=VALUE]`")
	flags.Var(listFlag(&o.Names), "name", "instantiate the kernel `EXPR`, such as 'gemm<float, 128>', and report its symbol")
	addChoice(cmd, &o.Backend, "backend", "compiler (default: nvcc, or nvrtc where there is none)", compiler.Backends()...)
	addChoice(cmd, &o.Emit, "emit", "format of the image (default: cubin)", compiler.Cubin, compiler.PTX, compiler.Fatbin, compiler.LTOIR, compiler.Object)
}

func (a *app) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print the results as JSON")
}

// splitAtDash separates a command's own arguments from the compiler's options.
func splitAtDash(cmd *cobra.Command, args []string) (own, options []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// A funcFlag hands each of its values to a function.
type funcFlag struct {
	kind string // what help calls a value
	set  func(text string) error
}

func (f funcFlag) Type() string          { return f.kind }
func (f funcFlag) String() string        { return "" } // the default, which help then leaves out
func (f funcFlag) Set(text string) error { return f.set(text) }

// listFlag takes each value as typed. It is pflag's string array without the
// CSV writer that every start would set up to print an empty default.
func listFlag(list *[]string) funcFlag {
	return funcFlag{"stringArray", func(text string) error { // of that kind, completion offers it again
		*list = append(*list, text)
		return nil
	}}
}

func archFlag(archs *[]string) funcFlag {
	return funcFlag{"ARCH", func(text string) (err error) {
		*archs, err = manifest.ParseArchs(strings.Join(*archs, ",") + "," + text)
		return err
	}}
}

func addChoice[T ~string](cmd *cobra.Command, value *T, name, usage string, choices ...T) {
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	cmd.Flags().Var(funcFlag{strings.Join(words, "|"), func(text string) error {
		choice := strings.ToLower(text)
		if !slices.Contains(words, choice) {
			return fmt.Errorf("choose from %s", strings.Join(words, ", "))
		}
		*value = T(choice)
		return nil
	}}, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}
