package isolated

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnArrayThatWouldBeMisreadIsRefusedWithTheCause(t *testing.T) {
	for want, fields := range map[string]string{
		"":              "'<f4', 'fortran_order': False",
		"fortran_order": "'<f4', 'fortran_order': True",
		"'>f4'":         "'>f4', 'fortran_order': False",
		"'<c8'":         "'<c8', 'fortran_order': False",
	} {
		header := fmt.Sprintf("{'descr': %s, 'shape': (2, 3), }\n", fields)
		file := fmt.Sprintf("\x93NUMPY\x01\x00%c\x00%s%24s", len(header), header, "")
		a, err := readHeader(strings.NewReader(file), int64(len(file)))
		if want != "" {
			assert.ErrorContains(t, err, want)
		} else if assert.NoError(t, err) {
			assert.Equal(t, 6, a.Count)
		}
	}
}
