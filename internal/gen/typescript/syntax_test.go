package typescript

import "testing"

func TestDocComment(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                        "",
		" a */ b\n":                  "/** a *\\/ b */\n",
		" a *\x00/ b\n":              "/** a *\\/ b */\n",
		" @ts-ignore @param x\n":     "/** @ ts-ignore @param x */\n",
		" One.\r\n\r\n   Two.\u2028": "/**\n * One.\n *\n *   Two.\n */\n",
	} {
		if got := docComment(0, text); got != want {
			t.Errorf("docComment(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestQuote(t *testing.T) {
	if got, want := quote("\"é\\\n\a\u2028\U000E0001"), `"\"é\\\n\u0007\u2028\udb40\udc01"`; got != want {
		t.Errorf("got the literal %s, want %s", got, want)
	}
}
