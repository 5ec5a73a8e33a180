package wrap

import (
	"context"
	"hash/fnv"
	"log/slog"
	"net/http/httptrace"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// The values of a context stay in their process, since many are credentials that the caller has not
// chosen to hand over. A request has only a hash of each key. If the method looks one of those up
// and finds nothing, it lacks what it would have had in one process, so the call fails. The
// method is stopped there, as far as that is safe.

// anyKey stands for the keys of a context that cannot be listed, since its type is the program's
// own.
const anyKey = 0

// machinery matches the packages whose contexts and keys describe a process or a connection, or
// observe a call in a way that its caller cannot see, as spans and pprof's labels do. Each side has
// its own.
var machinery = regexp.MustCompile(`^(context|os/signal|go\.opentelemetry\.io/otel/trace|` +
	`(runtime|internal|google\.golang\.org/grpc)(/.*)?|` +
	`github\.com/goplugin/goplugin(/internal/.*|/pluginset|/wrap)?)$`)

// isHookPackage is true of the packages that have the keys of httptrace's hooks. Every HTTP request
// and every dial looks those up, so [anyKey] does not stand for them.
func isHookPackage(path string) bool {
	return path == "net/http/httptrace" || path == "internal/nettrace"
}

// cancelKey is the machinery's one key whose type does not give it away.
var cancelKey = func() any {
	probe := &keyProbe{Context: context.Background()}
	_ = context.Cause(probe)
	return probe.key
}()

type keyProbe struct {
	context.Context
	key any
}

func (*keyProbe) Err() error { return context.Canceled }

func (p *keyProbe) Value(key any) any {
	p.key = key
	return nil
}

// contextPart describes the type of a context or of a key.
type contextPart struct {
	name                string
	isMachinery, isHook bool
	// These are the indexes of a context's fields. Each is nil if there is no such field.
	parent, key, value []int
}

var contextParts sync.Map

func partOf(t reflect.Type) *contextPart {
	if known, ok := contextParts.Load(t); ok {
		return known.(*contextPart)
	}
	named := t
	if t.Kind() == reflect.Pointer {
		named = t.Elem()
	}
	part := &contextPart{name: named.PkgPath() + " " + t.String(), isHook: isHookPackage(named.PkgPath())}
	part.isMachinery = !part.isHook && machinery.MatchString(named.PkgPath())
	if named.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(named) {
			switch {
			case field.Type == contextType && part.parent == nil:
				part.parent = field.Index
			case named.PkgPath() == "context" && field.Name == "key":
				part.key = field.Index
			case named.PkgPath() == "context" && field.Name == "val":
				part.value = field.Index
			}
		}
	}
	contextParts.Store(t, part)
	return part
}

// hashOf gives a key the same number in each process. Keys of one type are taken for one, unless
// they are strings or integers. It reports false for a key of the machinery.
func hashOf(key reflect.Value) (uint64, bool) {
	part := partOf(key.Type())
	if part.isMachinery {
		return 0, false
	}
	text := append(make([]byte, 0, 128), part.name...)
	text = append(text, 0)
	switch {
	case key.Kind() == reflect.String:
		text = append(text, key.String()...)
	case key.CanInt():
		text = strconv.AppendInt(text, key.Int(), 10)
	case key.CanUint():
		text = strconv.AppendUint(text, key.Uint(), 10)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(text) // A hash never fails.
	return hash.Sum64(), true
}

// contextKeys returns the hashes of the keys that a context has values for, or would have in one
// process. Package context cannot list them, so this reads its fields.
func (p *Package) contextKeys(ctx context.Context) (keys []uint64) {
	if p.omitsContextValues() {
		return nil
	}
	if received, ok := ctx.Value(watchKey{}).(*watchedContext); ok {
		keys = slices.Clone(received.keys)
	}
	var hidden []uint64
	for layer := reflect.ValueOf(ctx); layer.IsValid(); {
		part := partOf(layer.Type())
		if !part.isMachinery {
			return slices.Concat([]uint64{anyKey}, keys, p.hookKeys(ctx, keys))
		}
		layer = reflect.Indirect(layer)
		if part.key != nil {
			switch hash, ok := hashOf(layer.FieldByIndex(part.key).Elem()); {
			case !ok:
			case layer.FieldByIndex(part.value).IsNil():
				hidden = append(hidden, hash)
			case !slices.Contains(hidden, hash):
				keys = append(keys, hash)
			}
		}
		if part.parent == nil {
			break
		}
		layer = layer.FieldByIndex(part.parent).Elem()
	}
	return keys
}

// hookKeys returns the hashes for the hooks of a context that cannot be listed. It does not ask for
// hooks that are among the known keys, since those may have stayed with an earlier caller.
func (p *Package) hookKeys(ctx context.Context, known []uint64) []uint64 {
	keysOf := func(hooks httptrace.ClientTrace) []uint64 {
		return p.contextKeys(httptrace.WithClientTrace(context.Background(), &hooks))
	}
	if slices.Contains(known, keysOf(httptrace.ClientTrace{})[0]) {
		return nil
	}
	if hooks := httptrace.ContextClientTrace(ctx); hooks != nil {
		return keysOf(*hooks)
	}
	return nil
}

func (p *Package) omitsContextValues() bool {
	return slices.Contains(p.Omit, convert.OmitContextValues)
}

type watchKey struct{}

// watchedContext is a method's context, if the caller's has values.
type watchedContext struct {
	context.Context
	cancel context.CancelCauseFunc
	keys   []uint64
	// mayPanic is set in a plugin. The caller chooses the keys, and must not be able to make a
	// host or a server panic, which could leave one of its locks held.
	mayPanic bool
	// late takes the failure of a lookup that comes after the call.
	late func(error)

	mu      sync.Mutex
	missed  error
	isEnded bool
}

func (in *incoming) watch(ctx context.Context) *watchedContext {
	if len(in.ContextKeys) == 0 || in.pkg.omitsContextValues() {
		return nil
	}
	peer, method := in.peer, fault.MethodName(in.method.path)
	mayPanic := peer != nil && peer.Latest().Other().Host
	late := func(err error) {
		if mayPanic || peer != nil && peer.Endpoint().Config().CallFailed != nil {
			callFailed(peer, method, err)
			return
		}
		slog.Error("a context value is missing", "method", method, "error", err)
	}
	w := &watchedContext{keys: in.ContextKeys, mayPanic: mayPanic, late: late}
	w.Context, w.cancel = context.WithCancelCause(ctx) // It ends with ctx, which may outlast the call.
	return w
}

// run calls the method, which a lookup may cut short. It returns the failure of a lookup, if there
// was one, and otherwise the error of apply.
func (w *watchedContext) run(apply func(context.Context) error) (err error) {
	defer func() {
		if missed := w.end(); missed != nil {
			_ = recover()
			err = missed
		}
	}()
	return apply(w)
}

// isWithinRun reports whether this goroutine is a handler's, on which a panic fails only a call.
func isWithinRun() bool {
	run := runtime.FuncForPC(reflect.ValueOf((*watchedContext).run).Pointer()).Name()
	callers := make([]uintptr, 1024)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if frame.Function == run || !more {
			return frame.Function == run
		}
	}
}

func (w *watchedContext) Value(key any) any {
	if key == (watchKey{}) {
		return w
	}
	value := w.Context.Value(key)
	if value != nil || key == nil || key == cancelKey {
		return value
	}
	hash, ok := hashOf(reflect.ValueOf(key))
	if ok && (slices.Contains(w.keys, hash) || w.keys[0] == anyKey && !partOf(reflect.TypeOf(key)).isHook) {
		w.miss(key)
	}
	return nil
}

func (w *watchedContext) miss(key any) {
	err := fault.New(codes.FailedPrecondition, "the method looked in its context for a key of type %T, whose value "+
		"stays in the caller's process, and some or all of the method has run; pass the value as a parameter, "+
		"or carry it in metadata with goplugin.WithMiddleware, "+
		"or do without such values, with goplugin wrap --omit context.Context.Value", key)
	w.mu.Lock()
	isLate := w.isEnded && w.missed == nil // A call that has failed needs no second report.
	isRunning := !w.isEnded
	if isRunning {
		w.missed = err
	}
	w.mu.Unlock()
	w.cancel(err)
	switch {
	case isLate:
		w.late(err)
	case isRunning && w.mayPanic && isWithinRun():
		panic(err)
	}
}

// end returns the failure of a lookup during the call.
func (w *watchedContext) end() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isEnded = true
	return w.missed
}
