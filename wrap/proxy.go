package wrap

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// Package handle has the rule: arguments are lent, and results are given. A proxy adds only this.
//
// A result keeps its plugin in use until its Close, and not at all if its type has none. The handle
// itself lasts as long as the proxy, since a closed value still has methods. When the proxy is
// garbage the handle is released and, as in one process, the value is not closed.

// remote is a handle that this side has opened.
type remote struct {
	ref    convert.Handle
	opened *handle.Opened
	// isGo is set if the handle has the service [goValue].
	isGo bool
	// isOwned is set for a handle that this side must end, and ended once it has.
	isOwned bool
	ended   atomic.Bool
	origin  *origin
	once    sync.Once
}

// finish lets go of the plugin, and of what the value had from its call.
func (r *remote) finish() {
	if r.isOwned {
		r.once.Do(func() {
			r.opened.Unhold()
			r.origin.leave()
		})
	}
}

// close ends the handle, which closes the value unless its Close has been called.
func (r *remote) close() error {
	defer r.finish()
	r.ended.Store(true)
	return r.opened.Close()
}

// afterClose follows a call to the value's own Close.
func (r *remote) afterClose(answered bool) {
	switch {
	case !r.isOwned:
	case !answered:
		// A deferred Close often has a context that is done, and the value must not stay open for
		// good.
		r.opened.Unhold()
		go r.close() //nolint:errcheck // Nobody is left to take the error.
	case r.isGo:
		r.finish()
	default:
		_ = r.close() // It fails only if the other side is gone, and then so is the handle.
	}
}

// collect runs when the proxy is garbage. A cleanup must not block.
func (r *remote) collect() {
	go func() {
		if !r.ended.Load() {
			release(r.opened)
		}
		r.finish()
	}()
}

type releasingKey struct{}

// release ends a few handles of a process at a time. A collection can free thousands of proxies at
// once, and as many calls would crowd out the program's own.
func release(opened *handle.Opened) {
	const most = 8
	stored, _ := opened.Service().Latest().Values.LoadOrStore(releasingKey{}, make(chan struct{}, most))
	places := stored.(chan struct{})
	places <- struct{}{}
	defer func() { <-places }()
	opened.Release()
}

type proxyKey struct {
	declared  reflect.Type
	owner, id uint64
}

type openedProxy struct {
	value  reflect.Value
	client *Client
}

// Open implements [convert.Side].
func (x *exchange) Open(ref convert.Handle, into reflect.Value) error {
	if x.peer == nil {
		return errNoHandles()
	}
	if handle.Owns(x.peer, ref) {
		return x.openOwn(ref, into)
	}
	key := proxyKey{into.Type(), ref.Owner, ref.ID}
	proxy, known := x.proxies[key]
	if !known {
		client, err := x.newClient(ref, into.Type())
		if err != nil {
			return err
		}
		if x.proxies == nil {
			x.proxies = map[proxyKey]openedProxy{}
		}
		proxy = openedProxy{client.proxy(), client}
		x.proxies[key] = proxy
		if err := client.checkOptional(proxy.value.Interface()); err != nil {
			return err
		}
	}
	into.Set(proxy.value)
	return nil
}

func (x *exchange) openOwn(ref convert.Handle, into reflect.Value) error {
	own, err := handle.OwnService[*share](x.peer, ref, goValue.ServiceName)
	if err != nil {
		return err
	}
	value := reflect.ValueOf(own.value)
	if !value.Type().AssignableTo(into.Type()) {
		return fmt.Errorf("a handle of %s came back as %s", value.Type(), into.Type())
	}
	into.Set(value)
	return nil
}

func (x *exchange) newClient(ref convert.Handle, declared reflect.Type) (*Client, error) {
	s := x.pkg.byType[declared]
	if s == nil {
		return nil, convert.Stale("%s has no service", declared)
	}
	opened, err := handle.Open(context.Background(), x.peer, ref)
	if err != nil {
		return nil, err
	}
	r := &remote{ref: ref, opened: opened, isGo: slices.Contains(ref.Services, goValue.ServiceName), isOwned: x.owns}
	c := &Client{service: s, offered: ref.Services, peer: opened.Service(), ctx: x.ctx, remote: r, failed: x.failed}
	if !x.owns {
		return c, nil
	}
	if s.closer() != nil {
		opened.Hold(context.Background())
	}
	r.origin = x.origin
	r.origin.join()
	runtime.AddCleanup(c, (*remote).collect, r)
	return c, nil
}

func (c *Client) proxy() reflect.Value {
	s := c.service
	if s.goType.Kind() != reflect.Func {
		return reflect.ValueOf(s.newProxy(c))
	}
	m := s.methods["Call"]
	return reflect.MakeFunc(s.goType, func(args []reflect.Value) []reflect.Value { return c.call(m, args) })
}
