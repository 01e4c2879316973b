package tunereport

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelc/kernelc/internal/tuning/record"
)

func TestUsersTextStaysTextAndThePageLoadsNothing(t *testing.T) {
	const text = `gemm<b>'"&%s`
	trial := func(status record.Status, value string) record.Trial {
		return record.Trial{Variant: record.Variant{Kernel: text, Defines: []string{text + "=" + value, "SAME=1"}}, Status: status, Reason: text, Time: 1000}
	}
	page := string(Page([]Result{{Subject: text, Origin: text, Trials: []record.Trial{trial(record.Timed, text), trial(record.Timed, "2"), trial(record.Wrong, "3")}}}))
	assert.Contains(t, page, "<h1>gemm&lt;b&gt;&#39;&#34;&amp;%s</h1>")
	assert.Equal(t, 1, strings.Count(page, "<svg"), "only a parameter that varies has a plot")
	for _, unwanted := range []string{"<b>", `>'"`, "%!", "NaN", "<script", "href", "src=", "url(", "//"} {
		assert.NotContains(t, page, unwanted)
	}
}
