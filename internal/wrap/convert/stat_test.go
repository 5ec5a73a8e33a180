package convert

import (
	"errors"
	"io/fs"
	"os"
	"reflect"
	"testing"
)

// If this fails with a new release of Go, give osInfo the fields that package os now has.
func TestOnlyTheKnownLayoutOfAFileInfoIsUsed(t *testing.T) {
	if !isOSInfo(osInfoType()) {
		t.Errorf("%v does not have the fields of osInfo", osInfoType())
	}
	info, err := os.Stat(".")
	e := new(encoder)
	if err := errors.Join(err, e.noteSys(info, 1)); err != nil {
		t.Fatal(err)
	}
	defer func(before func() reflect.Type) { osInfoType = before }(osInfoType)
	for _, changed := range []reflect.Type{nil, reflect.TypeFor[fileInfo](), reflect.TypeFor[*struct{ fs.FileInfo }]()} {
		osInfoType = func() reflect.Type { return changed }
		if _, err := withSys(new(fileForm), &e.notes[0]); !errors.Is(err, errOSInfo) {
			t.Errorf("with the type %v, the error is %v, want %v", changed, err, errOSInfo)
		}
	}
}
