package wrap

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// Client calls a value in another process. A generated implementation of the value's interface
// embeds it.
type Client struct {
	service *service
	// offered names the services that the value has.
	offered []string
	// peer is nil on an ordinary gRPC connection, and only then is connection used.
	peer       *conn.Peer
	connection grpc.ClientConnInterface
	// ctx is for the methods that take no context.
	ctx context.Context
	// remote is nil unless the value came as a handle.
	remote *remote
	// failed, unless it is nil, takes the place of the user's handler of failed calls.
	failed func(error)
	// defect, unless it is nil, is why every call fails.
	defect error
	// isForeign is set once the server of an ordinary gRPC connection is known not to be in Go.
	isForeign atomic.Bool
}

// Proxy is implemented by the types that embed a [Client].
type Proxy interface{ wrapClient() *Client }

func (c *Client) wrapClient() *Client { return c }

// Optional has a bit set for each of [Service.Optional] that the value implements.
func (c *Client) Optional() (has uint64) {
	for i, optional := range c.service.optional()[:len(c.service.optionalNames)] {
		if slices.Contains(c.offered, optional.name) {
			has |= 1 << i
		}
	}
	return has
}

// checkOptional fails if the client's proxy lacks one of its value's optional interfaces, since the
// generated code has no type for their combination.
func (c *Client) checkOptional(proxy any) error {
	var all, lacked []string
	for _, optional := range c.service.optional() {
		if !slices.Contains(c.offered, optional.name) {
			continue
		}
		all = append(all, optional.goType.String())
		if _, ok := optional.receiver(proxy); !ok {
			lacked = append(lacked, optional.goType.String())
		}
	}
	if lacked == nil {
		return nil
	}
	err := fmt.Errorf("this %s is also %s, and no proxy has that combination; hide %s, "+
		"with a struct that embeds only the interfaces that are needed, such as struct{ %[1]s }",
		c.service.goType, strings.Join(all, ", "), strings.Join(lacked, ", "))
	if c.service.isStream() {
		return err
	}
	return fmt.Errorf("%w, or declare an interface that embeds them all, "+
		"and pass goplugin wrap --optional %s=ThatInterface", err, c.service.goType)
}

// Call calls the RPC of a name. It takes a pointer to each of the method's parameters, and then to
// each of its results.
func (c *Client) Call(name string, pointers ...any) {
	values := make([]reflect.Value, len(pointers))
	for i, pointer := range pointers {
		values[i] = reflect.ValueOf(pointer).Elem()
	}
	m := c.method(name)
	if c.needsBulk(name, m, values) {
		c.callBulk(name, values)
		return
	}
	if m == nil {
		c.callStream(name, values)
		return
	}
	call, count := c.call, len(values)-len(m.out)
	if m.fills {
		call = c.read
	}
	if m.drains {
		values[0] = reflect.ValueOf(slices.Clip(values[0].Bytes()))
	}
	for i, result := range call(m, values[:count:count]) {
		values[count+i].Set(result)
	}
}

// Omitted fails the call of a method that was left out, and that has no error result.
func (c *Client) Omitted(name string) {
	method := fault.MethodName("/" + c.service.name + "/" + name)
	callFailed(c.peer, method, goplugin.Unimplemented(c.service.name+"."+name))
}

// method returns nil for a method of a reader or a writer that is not an RPC.
func (c *Client) method(name string) *method {
	if m := c.service.methods[name]; m != nil {
		return m
	}
	for _, optional := range c.service.optional() {
		if m := optional.methods[name]; m != nil && slices.Contains(c.offered, optional.name) {
			return m
		}
	}
	return nil
}

// call returns the method's results. If the call fails they are zero, but for the error.
func (c *Client) call(m *method, args []reflect.Value) []reflect.Value {
	if l, err := m.layout(); err == nil && l.iterates && !args[0].IsNil() {
		c.iterate(m, args[0])
		return nil
	}
	ctx := c.ctx
	if at := m.contextAt; at >= 0 {
		if given, ok := args[at].Interface().(context.Context); ok {
			ctx = given
		}
		args = slices.Concat(args[:at], args[at+1:])
	}
	isBadConn := c.isBadConn()
	results, err := c.roundTrip(ctx, m, args)
	if m.closes() && c.remote != nil {
		c.remote.afterClose(err == nil)
	}
	// If the collector took a proxy during the call, it would end the handle that the call is
	// using.
	runtime.KeepAlive(c)
	runtime.KeepAlive(args)
	if err == nil {
		return results
	}
	results, err = zeros(m.out), c.explain(err)
	if isBadConn && errors.Is(err, fault.ErrInvalidHandle) {
		err = &matchingError{err, []error{driver.ErrBadConn}}
	}
	if m.returnsError() {
		setLastError(results, err)
	} else {
		c.report(m, err)
	}
	return results
}

// isBadConn reports whether the value is a database driver's, from a process that has ended.
// Package sql drops a connection only for [driver.ErrBadConn], and then repeats the statement. So
// this must be asked before a call, which then is known not to have run.
func (c *Client) isBadConn() bool {
	return c.remote != nil && c.service.goType.PkgPath() == "database/sql/driver" && c.peer.Err() != nil
}

// explain adds the fix to the error of an argument that is used too late.
func (c *Client) explain(err error) error {
	if c.remote != nil && !c.remote.isOwned && errors.Is(err, fault.ErrInvalidHandle) {
		return fmt.Errorf("%w; an argument ends with its call, "+
			"unless the method that takes it has the comment //goplugin:keep", err)
	}
	return err
}

// report takes an error, which may be nil, that a method has no way to return.
func (c *Client) report(m *method, err error) {
	switch {
	case err == nil:
	case c.failed != nil:
		c.failed(err)
	default:
		callFailed(c.peer, fault.MethodName(m.path), err)
	}
}
