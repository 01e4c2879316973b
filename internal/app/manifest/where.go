package manifest

import (
	"errors"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/tuning/space"
)

// expressions reads a list of them. YAML cuts [min(A, B) > 1] at the comma, so
// an item that leaves a parenthesis open is joined to the next.
func (r *reader) expressions(key string) []expr.Source {
	var list []expr.Source
	open := false
	for _, item := range items(r.values[key]) {
		switch text := r.scalar(key, item); {
		case open && item.Plain:
			list[len(list)-1].Text += ", " + text
		default:
			list = append(list, expr.Source{Text: text, Line: item.Line})
		}
		last := list[len(list)-1].Text
		open = item.Plain && strings.Count(last, "(") > strings.Count(last, ")")
	}
	return list
}

// filtered returns the requests of the variants for which where holds, and charges them to b.
func (k *kernel) filtered(b *budget) ([]compiler.Request, error) {
	axes := make([]space.Axis, len(k.defines))
	for i, d := range k.defines {
		axes[i] = d.Axis()
	}
	s, err := space.New(axes, k.where)
	if err != nil {
		return nil, err
	}
	points, err := b.list(k, s)
	if err != nil {
		return nil, err
	}
	var requests []compiler.Request
	for _, arch := range k.targets() {
		for _, point := range points {
			var defines []string
			for i, d := range k.defines {
				defines = append(defines, d.Choices[point[i]])
			}
			requests = append(requests, k.request(arch, defines))
		}
	}
	return requests, nil
}

// list returns the points of one of k's spaces, and charges their requests.
func (b *budget) list(k *kernel, s *space.Space) ([]space.Point, error) {
	points, err := s.List(maxRequests, &b.stepsLeft)
	switch {
	case b.stepsLeft < 0:
		return nil, document.Errorf(k.line, "with this kernel `where` has to try more than the limit of %d values; shorten its lists, or put first the defines that it restricts most", maxSteps)
	case errors.Is(err, space.ErrTooLarge):
		return nil, b.charge(k, maxRequests+1)
	case err != nil:
		return nil, err
	}
	return points, b.charge(k, int64(len(points)*len(k.targets())))
}
