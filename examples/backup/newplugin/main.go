// The new backup plugin serves both versions, so old hosts can run it too.
package main

import (
	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/examples/backup/disk"
	"github.com/goplugin/goplugin/examples/gen/backup/v1/backupv1plugin"
	"github.com/goplugin/goplugin/examples/gen/backup/v2/backupv2plugin"
)

func main() {
	goplugin.Serve(backupv1plugin.BindStore(disk.V1(disk.Dir())), backupv2plugin.BindStore(disk.V2(disk.Dir())))
}
