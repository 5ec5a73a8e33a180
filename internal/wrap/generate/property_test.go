package generate_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/internal/wrap/generate"
)

var seed = flag.Uint64("seed", 1, "the seed of the random types and values")

const namedTypes, methods = 40, 60

// A typeMaker writes random Go types.
type typeMaker struct {
	*rand.Rand
	// declared is how many of T0, T1 and so on can be used by value. Any can be behind a pointer, or in a slice or a map.
	declared int
}

var (
	basicTypes = strings.Fields("bool string int int8 int16 int32 int64 uint uint8 uint16 uint32 uint64 uintptr float32 float64 complex64 complex128 time.Duration Name Code")
	otherTypes = strings.Fields("[]byte [3]byte []Code time.Time netip.Addr Secret error struct{} any []any")
	fieldNames = strings.Fields("A B ID Id I_d Value Values Key Nil Error Größe GetA Reset")
)

func (m *typeMaker) pick(names []string) string { return names[m.IntN(len(names))] }

func (m *typeMaker) anyType(depth int) string {
	indirect := func() string {
		if m.IntN(4) == 0 {
			return fmt.Sprint("T", m.IntN(namedTypes))
		}
		return m.anyType(depth - 1)
	}
	switch kind := m.IntN(11); {
	case kind == 10 && m.IntN(3) == 0:
		return m.pick([]string{"*structpb.ListValue", "*structpb.Value", "[]*structpb.Value"})
	case kind == 10 && depth > 0:
		// These fields can refer to parts of each other, in either order.
		return fmt.Sprintf("struct{ A *%[1]s; B []%[1]s; C *[2]%[1]s; D *%[1]s; E []%[1]s }", m.anyType(depth-2))
	case kind == 0 && m.declared > 0:
		return fmt.Sprint("T", m.IntN(m.declared))
	case kind == 1:
		return m.pick(otherTypes)
	case kind < 3 || depth <= 0:
		return m.pick(basicTypes)
	case kind == 3:
		return "*" + indirect()
	case kind == 4:
		return "[]" + indirect()
	case kind == 5:
		return fmt.Sprintf("[%d]%s", m.IntN(3), m.anyType(depth-1))
	case kind == 6:
		return fmt.Sprintf("map[%s]%s", m.pick(append([]string{"[2]int8", "netip.Addr", "struct{ K Name }"}, basicTypes...)), indirect())
	case kind == 7:
		return fmt.Sprintf("Box[%s]", m.anyType(depth-1))
	}
	return m.structType(depth)
}

func (m *typeMaker) structType(depth int) string {
	var fields []string
	for _, i := range m.Perm(len(fieldNames))[:1+m.IntN(4)] {
		fields = append(fields, fieldNames[i]+" "+m.anyType(depth-1))
	}
	if m.declared > 0 && m.IntN(3) == 0 {
		fields = append(fields, fmt.Sprint("T", m.IntN(m.declared)))
	}
	return "struct{ " + strings.Join(fields, "; ") + " }"
}

// source returns a package with interface API, and an implementation whose methods change their arguments and return them.
func (m *typeMaker) source() string {
	var out, api strings.Builder
	for ; m.declared < namedTypes; m.declared++ {
		definition := m.structType(3)
		if m.IntN(3) == 0 {
			// A named pointer could not be embedded, and a type defined from Secret would lose its marshaller.
			definition = m.pick([]string{"[]", "[2]", "map[string]"}) + m.anyType(2)
		}
		fmt.Fprintf(&out, "type T%d %s\n", m.declared, definition)
	}
	for i := range methods {
		var params, names, results []string
		for j := range 1 + m.IntN(3) {
			t := m.anyType(4)
			params, names, results = append(params, fmt.Sprint("p", j, " ", t)), append(names, fmt.Sprint("p", j)), append(results, t)
		}
		if t, ok := strings.CutPrefix(results[len(results)-1], "[]"); ok {
			params[len(params)-1] = names[len(names)-1] + " ..." + t
		}
		signature := fmt.Sprintf("M%d(%s) (%s, error)", i, strings.Join(params, ", "), strings.Join(results, ", "))
		fmt.Fprintln(&api, signature)
		fmt.Fprintf(&out, "func (e Echo) %s { e.Change(&%s); return %s, nil }\n",
			signature, strings.Join(names, ", &"), strings.Join(names, ", "))
	}
	return fmt.Sprintf("package api\nimport (\"net/netip\"; \"time\"; %q)\nvar (_ netip.Addr; _ time.Time; _ *structpb.ListValue)\ntype API interface {\n%s}\n%s",
		"google.golang.org/protobuf/types/known/structpb", &api, &out)
}

// TestRandomValuesOfRandomTypes builds one package with many types. Its test, in testdata, makes the values.
func TestRandomValuesOfRandomTypes(t *testing.T) {
	t.Parallel()
	const module = "github.com/goplugin/goplugin"
	root, dir := testtool.Root(t), t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		write(t, filepath.Join(dir, name), read(t, filepath.Join(root, name)))
	}
	testtool.Run(t, dir, "go", "mod", "edit", "-module=example.com/api", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)
	for _, name := range []string{"fixed.go", "values_test.go"} {
		write(t, filepath.Join(dir, name), read(t, filepath.Join("testdata", "property", name)))
	}
	write(t, filepath.Join(dir, "api.go"), (&typeMaker{Rand: rand.New(rand.NewPCG(*seed, 0))}).source())

	config := generate.Config{Dir: dir, Types: []string{"API"}, Register: []string{"Name", "Point"}}
	first, err := run(t, config)
	check(t, err)
	if second, err := run(t, config); err != nil || second != first {
		t.Errorf("a second run gave the error %v, or changed the .proto", err)
	}
	if out := testtool.Run(t, dir, "go", "test", "-vet=off", "-v", ".", fmt.Sprint("-seed=", *seed)); !strings.Contains(out, fmt.Sprint("called ", methods, " methods")) {
		t.Errorf("the test did not call all %d methods:\n%s", methods, out)
	}
}
