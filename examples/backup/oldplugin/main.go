// The old backup plugin knows only version 1, which cannot delete.
package main

import (
	"github.com/goplugin/goplugin/examples/backup/disk"
	"github.com/goplugin/goplugin/examples/gen/backup/v1/backupv1plugin"
)

func main() { backupv1plugin.ServeStore(disk.V1(disk.Dir())) }
