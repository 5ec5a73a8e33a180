package goplugin

import "google.golang.org/grpc"

// ConnOf returns the connection behind a generated client, on which a test can call any method.
func ConnOf(client *Client) grpc.ClientConnInterface { return client.conn }
