package wrap

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// A range loop panics if its iterator returns while the body is running, or goes on after a break.
// If yield crossed as an ordinary callback, a plugin could crash its host in either way. So the
// other side gets a relay in place of yield.

var errOverrun = errors.New("the iterator went on after yield had returned false")

// isIterator recognizes an iter.Seq, an iter.Seq2, and any other function or method of their form,
// as the generator does. The parameter's name tells it from a predicate, which is called again
// after it has returned false.
func isIterator(m *method, request protoreflect.FieldDescriptors) bool {
	if len(m.in) != 1 || len(m.out) != 0 || m.contextAt >= 0 || m.keeps || request.ByName(convert.YieldParam) == nil {
		return false
	}
	yield := m.in[0]
	return yield.Kind() == reflect.Func && !yield.IsVariadic() &&
		yield.NumOut() == 1 && yield.Out(0) == reflect.TypeFor[bool]()
}

// step is one call of the relay, which waits until more says whether the loop goes on.
type step struct {
	values []reflect.Value
	more   chan bool
}

// run calls stop before it answers with false. A panic in the loop's body counts as false.
func (s step) run(yield reflect.Value, stop func()) (more bool) {
	defer func() {
		if !more {
			stop()
		}
		s.more <- more
	}()
	return yield.Call(s.values)[0].Bool()
}

// iterate calls an iterator, and runs yield on the caller's goroutine, as a local iterator would.
func (c *Client) iterate(m *method, yield reflect.Value) {
	ctx, cancel := context.WithCancelCause(c.ctx)
	steps, stopped, ended := make(chan step), make(chan struct{}), make(chan error, 1)
	stop := sync.OnceFunc(func() { close(stopped) })
	defer stop()
	relay := reflect.MakeFunc(yield.Type(), func(values []reflect.Value) []reflect.Value {
		s, more := step{values, make(chan bool, 1)}, false
		select {
		case steps <- s:
			more = <-s.more
		case <-stopped:
			cancel(errOverrun)
		}
		return []reflect.Value{reflect.ValueOf(more)}
	})
	go func() {
		defer cancel(nil)
		_, err := c.roundTrip(ctx, m, []reflect.Value{relay})
		runtime.KeepAlive(c)
		if errors.Is(context.Cause(ctx), errOverrun) {
			err = fmt.Errorf("%s: %w", fault.MethodName(m.path), errOverrun)
		}
		ended <- c.explain(err)
	}()
	for {
		select {
		case s := <-steps:
			if !s.run(yield, stop) {
				c.report(m, <-ended)
				return
			}
		case err := <-ended:
			if !yieldError(yield, err) {
				c.report(m, err)
			}
			return
		}
	}
}

// yieldError passes a failure to a loop whose last variable is an error, and reports whether it
// did.
func yieldError(yield reflect.Value, err error) bool {
	var params []reflect.Type
	for i := range yield.Type().NumIn() {
		params = append(params, yield.Type().In(i))
	}
	if err == nil || len(params) == 0 || params[len(params)-1] != errorType {
		return false
	}
	values := zeros(params)
	setLastError(values, err)
	yield.Call(values)
	return true
}
