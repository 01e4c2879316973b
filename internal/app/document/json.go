package document

import (
	"encoding/json"
	"fmt"
	"strings"
)

// jsonReader walks valid JSON and keeps count of where it is.
type jsonReader struct {
	text                 string
	tokens               *json.Decoder
	offset, line, column int
}

// withoutCommentLines blanks the // lines that editors allow in JSON. None can
// be inside a string, since a string has no line breaks.
func withoutCommentLines(text string) string {
	var bare strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(strings.TrimSpace(line), "//") {
			line = "\n"
		}
		bare.WriteString(line)
	}
	return bare.String()
}

func parseJSON(text string) (*Node, error) {
	r := jsonReader{text: text, tokens: json.NewDecoder(strings.NewReader(text)), line: 1, column: 1}
	r.tokens.UseNumber()
	return r.value()
}

// token returns the next token, and moves the position to its start.
func (r *jsonReader) token() json.Token {
	rest := strings.TrimLeft(r.text[r.tokens.InputOffset():], " \t\r\n,:")
	next := len(r.text) - len(rest)
	for _, c := range r.text[r.offset:next] {
		r.column++
		if c == '\n' {
			r.line, r.column = r.line+1, 1
		}
	}
	r.offset = next
	token, _ := r.tokens.Token() // It cannot fail, since the text is valid.
	return token
}

func (r *jsonReader) value() (_ *Node, err error) {
	token := r.token()
	n := &Node{Line: r.line, Column: r.column}
	switch token {
	case nil:
	case json.Delim('['):
		n.Kind = List
		err = r.items(n)
	case json.Delim('{'):
		n.Kind = Map
		err = r.fields(n)
	default:
		n.Kind, n.Text = Scalar, fmt.Sprint(token)
	}
	return n, err
}

func (r *jsonReader) items(list *Node) error {
	for r.tokens.More() {
		item, err := r.value()
		if err != nil {
			return err
		}
		list.Items = append(list.Items, item)
	}
	r.token() // the closing bracket
	return nil
}

func (r *jsonReader) fields(object *Node) (err error) {
	lines := map[string]int{}
	for r.tokens.More() {
		key := r.token().(string)
		f := Field{Key: key, Line: r.line}
		if first, ok := lines[f.Key]; ok {
			return repeated(f, first)
		}
		lines[f.Key] = f.Line
		if f.Value, err = r.value(); err != nil {
			return err
		}
		object.Fields = append(object.Fields, f)
	}
	r.token() // the closing bracket
	return nil
}
