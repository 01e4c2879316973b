package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// eachCommand leaves out the commands that only kernelc itself starts.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	if cmd.Hidden {
		return
	}
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	eachCommand(new(app).rootCommand(), func(cmd *cobra.Command) {
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		for line := range strings.Lines(cmd.Example) {
			_, arguments, found := strings.Cut(line, "kernelc ")
			if !found {
				continue
			}
			words, err := shellquote.Split(arguments)
			require.NoError(t, err, line)
			target, rest, err := new(app).rootCommand().Find(withCommand("kernelc", words))
			require.NoError(t, err, line)
			assert.False(t, target.HasSubCommands(), line)
			assert.NoError(t, target.ParseFlags(rest), line)
		}
	})
}

func TestManualNamesEveryCommandAndFlag(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "cli.md"))
	require.NoError(t, err)
	manual := string(data)
	eachCommand(new(app).rootCommand(), func(cmd *cobra.Command) {
		assert.True(t, strings.Contains(manual, "`"+cmd.Name()), cmd.CommandPath()) //nolint:testifylint // Contains would print the manual.
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			named := strings.Contains(manual, "--"+flag.Name) || flag.Shorthand != "" && strings.Contains(manual, "`-"+flag.Shorthand)
			assert.True(t, named || flag.Hidden, "%s --%s", cmd.CommandPath(), flag.Name)
		})
	})
}
