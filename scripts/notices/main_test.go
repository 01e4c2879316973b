package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestEveryModuleOfTheCommandsHasItsTexts(t *testing.T) {
	packages, err := linked([]string{"../../cmd/..."})
	require.NoError(t, err)
	text, err := notices(packages)
	require.NoError(t, err)
	for _, want := range []string{
		`Go go.*: LICENSE`, `github.com/aws/aws-sdk-go-v2@v.*: NOTICE.txt`,
		`github.com/hashicorp/golang-lru/v2@v.*: simplelru/LICENSE_list`, `Mozilla Public License, version 2.0`,
	} {
		assert.Regexp(t, "\n"+want+"\n", text)
	}
	assert.NotContains(t, text, "testify", "it is not linked")
}

func TestOnlyWhatIsLinkedCountsAndNeedsALicence(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"LICENSE": "outside", "m/NOTICE": "thanks", "m/used/license.go": "code", "m/unused/LICENSE": "unused",
	} {
		testenv.WriteFile(t, filepath.Join(root, name), text)
	}
	packages := []pkg{{ImportPath: "example.org/m/used", Dir: root + "/m/used", Module: &module{Path: "example.org/m", Version: "v1.0.0"}}}
	_, err := notices(packages)
	assert.ErrorContains(t, err, "example.org/m@v1.0.0 has no licence")

	testenv.WriteFile(t, root+"/m/COPYING", "terms")
	testenv.WriteFile(t, root+"/m/used/LICENSE.md", "terms")
	text, err := notices(packages)
	require.NoError(t, err)
	assert.Equal(t, preface+`

example.org/m@v1.0.0: COPYING
example.org/m@v1.0.0: used/LICENSE.md


terms


example.org/m@v1.0.0: NOTICE


thanks
`, strings.ReplaceAll(text, "=", ""))
}
