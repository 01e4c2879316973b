package tunereport

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/variant"
)

const head = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>kernelc tune</title>
<style>
:root { color-scheme: light dark; --faint: #8884; --dot: #4a7fc1; --best: #d9480f }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 74rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem; margin: 2.5rem 0 0 } h2 { font-size: 1.1rem; margin: 1.8rem 0 .4rem }
table { display: block; overflow-x: auto; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid var(--faint); text-align: left }
.best :is(th, td):not(:last-child) { text-align: right; white-space: nowrap }
td:last-child { min-width: 16rem }
.best tr:nth-child(2) { color: var(--best); font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(21rem, 100%), 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600; text-align: center } summary { cursor: pointer }
svg text { font-size: 11px; fill: currentColor } svg line { stroke: var(--faint) }
circle { fill: var(--dot); fill-opacity: .35 } circle.winner { fill: var(--best); fill-opacity: 1 }
polyline { fill: none; stroke: var(--best); stroke-width: 1.5 }
</style>
`

// A page is HTML. Package html/template would keep the linker from dropping unused
// methods, which makes every start of kernelc slower.
type page struct{ bytes.Buffer }

// add appends markup, in which each %s stands for a text. Only the markup is HTML.
func (p *page) add(markup string, texts ...string) {
	escaped := make([]any, len(texts))
	for i, text := range texts {
		escaped[i] = html.EscapeString(text)
	}
	fmt.Fprintf(p, markup, escaped...)
}

// Page returns one HTML file, which has no scripts and loads nothing.
func Page(results []Result) []byte {
	const shown = 20
	var p page
	p.WriteString(head)
	for _, r := range results {
		p.add("<h1>%s</h1>\n<p>%s.</p>\n<h2>The best</h2>\n<table class=best>\n", r.Subject, r.summary())
		p.row("<th>%s", columns())
		timed := r.timed()
		for _, t := range timed[:min(shown, len(timed))] {
			p.row("<td>%s", r.cells(t))
		}
		p.add("</table>\n")
		p.plots(timed)
		if lists := r.rejected(); len(lists) > 0 {
			p.add("<h2>Rejected</h2>\n")
		}
		for _, list := range r.rejected() {
			p.add("<details><summary>%s: %s</summary><table>\n", string(list[0].Status), fmt.Sprint(len(list)))
			for _, t := range list {
				p.row("<td>%s", []string{t.String(), t.Reason})
			}
			p.add("</table></details>\n")
		}
	}
	return p.Bytes()
}

func (p *page) row(cell string, texts []string) {
	p.add("<tr>")
	for _, text := range texts {
		p.add(cell, text)
	}
	p.add("\n")
}

// plots draws one for each parameter that takes several values.
func (p *page) plots(timed []record.Trial) {
	parameters := map[string]map[string][]int{} // the indexes of the trials with each value
	for i, t := range timed {
		for _, define := range append([]string{variant.KernelAxis + "=" + t.Kernel}, t.Defines...) {
			name, value := variant.Split(define)
			if parameters[name] == nil {
				parameters[name] = map[string][]int{}
			}
			parameters[name][value] = append(parameters[name][value], i)
		}
	}
	maps.DeleteFunc(parameters, func(_ string, values map[string][]int) bool { return len(values) < 2 })
	if len(parameters) == 0 {
		return
	}
	p.add("<h2>Time against each parameter</h2>\n<p>Each dot is a variant, and the line joins the fastest with each value. Time is on a logarithmic scale.</p>\n<div class=plots>\n")
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		p.add("<figure><figcaption>%s</figcaption>\n", name)
		p.plot(name, parameters[name], timed)
		p.add("</figure>\n")
	}
	p.add("</div>\n")
}

// The size of a plot and the edges of its area, in pixels.
const (
	width, height            = 360, 250
	left, right, top, bottom = 64, 354, 12, 222
)

func pixels(x float64) string { return fmt.Sprintf("%.1f", x) }

func (p *page) plot(name string, byValue map[string][]int, timed []record.Trial) {
	byTime := func(a, b record.Trial) int { return cmp.Compare(a.Best(), b.Best()) }
	least, most := slices.MinFunc(timed, byTime), slices.MaxFunc(timed, byTime)
	span := max(math.Log(float64(most.Best())/float64(least.Best())), 0.01)
	y := func(t time.Duration) float64 {
		return bottom - 6 - (bottom-6-top)*math.Log(float64(t)/float64(least.Best()))/span
	}

	p.add("<svg viewBox='0 0 %s %s' role=img aria-label='Time against %s'>\n", pixels(width), pixels(height), name)
	const ticks = 4
	for i := range ticks + 1 {
		t := time.Duration(float64(least.Best()) * math.Exp(span*float64(i)/ticks))
		p.add("<line x1='%s' x2='%s' y1='%s' y2='%[3]s'/><text x='%s' y='%[3]s' dy='4' text-anchor='end'>%[5]s</text>\n",
			pixels(left), pixels(right), pixels(y(t)), pixels(left-6), Duration(t))
	}
	values := slices.SortedFunc(maps.Keys(byValue), func(a, b string) int {
		x, _ := expr.Read(a).Float()
		y, _ := expr.Read(b).Float()
		return cmp.Or(cmp.Compare(x, y), cmp.Compare(a, b))
	})
	const maxLabels, charWidth, named = 10, 6.5, 200
	column, every := float64(right-left)/float64(len(values)), (len(values)-1)/maxLabels+1
	var line []string
	var winner float64
	for n, value := range values {
		x, fastest := left+column*(float64(n)+0.5), time.Duration(math.MaxInt64)
		if n%every == 0 {
			p.add("<text x='%s' y='%s' text-anchor='middle'>%s<title>%s</title></text>\n",
				pixels(x), pixels(bottom+16), shorten(value, int(column*float64(every)/charWidth)), value)
		}
		for _, i := range byValue[value] {
			t := timed[i]
			if fastest = min(fastest, t.Best()); i == 0 {
				winner = x
				continue
			}
			// Multiples of the golden ratio spread the dots evenly over their column.
			_, spread := math.Modf(float64(i) * math.Phi)
			p.add("<circle cx='%s' cy='%s' r='2'>", pixels(x+(spread-0.5)*column*0.6), pixels(y(t.Best())))
			if i < named {
				p.add("<title>%s: %s</title>", t.String(), Duration(t.Best()))
			}
			p.add("</circle>\n")
		}
		line = append(line, pixels(x), pixels(y(fastest)))
	}
	p.add("<polyline points='%s'/><circle class=winner cx='%s' cy='%s' r='4.5'><title>%s: %s</title></circle></svg>\n",
		strings.Join(line, " "), pixels(winner), pixels(y(timed[0].Best())), timed[0].String(), Duration(timed[0].Best()))
}

// shorten keeps the end of a text, where the instances of a template differ.
func shorten(text string, room int) string {
	if runes := []rune(text); len(runes) > room {
		return "…" + string(runes[len(runes)-max(room-1, 1):])
	}
	return text
}
