package goplugin

import "github.com/goplugin/goplugin/internal/runtime/conn"

// WithCallErrorHandler is for interfaces from "goplugin wrap". When a call fails, as in a crash, a
// method with no error result returns zero values, and first gives the error to handle. The method
// is named like "Finder.Find". Calls may be concurrent. Without this option, the error is logged.
func WithCallErrorHandler(handle func(method string, err error)) Option {
	return commonOption(func(c *commonConfig) {
		if handle == nil {
			c.invalid("WithCallErrorHandler(nil): pass a function, or leave the option out to have the errors logged")
		}
		c.callFailed = handle
	})
}

func init() {
	conn.PeerOfClient = func(client any) *conn.Peer {
		if peer, ok := client.(*Client).conn.(Peer); ok {
			return peer.connection()
		}
		return nil
	}
}
