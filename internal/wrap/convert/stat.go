package convert

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"runtime"
	"sync"
)

// What package os has for Sys differs between platforms, so no .proto can declare it. It holds only
// numbers, and travels in a note as the platform's name and then its own bytes.
//
// [os.SameFile] accepts only that package's own type of FileInfo, which has no constructor. So one
// of that type arrives as one, through [osInfo], which has the same fields. That is checked first.

const platform = runtime.GOOS + "/" + runtime.GOARCH + "\n"

const omitSysFix = "do without it, with goplugin wrap --omit fs.FileInfo.Sys"

var (
	errPlatform = errors.New("the Sys of an fs.FileInfo is that of another platform; " + omitSysFix)
	errOSInfo   = errors.New("goplugin cannot copy a FileInfo of package os in " + runtime.Version() +
		" so that os.SameFile accepts it; upgrade goplugin, or " + omitSysFix)
)

func sysPlace(at place) place { return at.step(uint64(NotesNumber)) }

func bytesAt[T any](pointer *T) []byte { return memoryOf(reflect.ValueOf(pointer).Elem()) }

func (e *encoder) noteSys(info fs.FileInfo, at place) error {
	sys, ok := info.Sys().(*fileStat)
	if !ok || sys == nil {
		return fmt.Errorf("the Sys of an fs.FileInfo is a %T, which cannot cross; "+
			"name that type in --register, or %s", info.Sys(), omitSysFix)
	}
	if e.repeating {
		return nil
	}
	n := note{at: at, data: append([]byte(platform), bytesAt(sys)...)}
	if t := reflect.TypeOf(info); t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "os" {
		if !isOSInfo(t) {
			return errOSInfo
		}
		_ = os.SameFile(info, info) // On Windows, this is what finds the file's identity.
		id := (*osInfo)(reflect.ValueOf(info).UnsafePointer()).identity()
		n.flags, n.data = flagOS, append(n.data, bytesAt(&id)...)
	}
	e.notes = append(e.notes, n)
	return nil
}

// withSys is the inverse of [encoder.noteSys].
func withSys(form *fileForm, n *note) (fs.FileInfo, error) {
	sys, id := new(fileStat), new(fileIdentity)
	size := len(bytesAt(sys))
	if n.flags&flagOS != 0 {
		size += len(bytesAt(id))
	}
	data, ok := bytes.CutPrefix(n.data, []byte(platform))
	if !ok || len(data) != size {
		return nil, errPlatform
	}
	data = data[copy(bytesAt(sys), data):]
	if n.flags&flagOS == 0 {
		form.Sys = sys
		return fileInfo{form}, nil
	}
	copy(bytesAt(id), data)
	t := osInfoType()
	if t == nil || !isOSInfo(t) {
		return nil, errOSInfo
	}
	made := reflect.New(t.Elem())
	(*osInfo)(made.UnsafePointer()).set(form, sys, id)
	return made.Interface().(fs.FileInfo), nil
}

// osInfoType returns nil if it finds no file to describe. A sandbox may hide any of them.
var osInfoType = sync.OnceValue(func() reflect.Type {
	for _, stat := range []func() (fs.FileInfo, error){
		os.Stderr.Stat, os.Stdout.Stat, os.Stdin.Stat, func() (fs.FileInfo, error) { return os.Stat(".") },
	} {
		if info, err := stat(); err == nil {
			return reflect.TypeOf(info)
		}
	}
	return nil
})

// isOSInfo reports whether a type points to a struct with exactly the fields of [osInfo].
func isOSInfo(pointer reflect.Type) bool {
	ours := reflect.TypeFor[osInfo]()
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return false
	}
	theirs := pointer.Elem()
	return theirs.NumField() == ours.NumField() && all(ours.NumField(), func(i int) bool {
		a, b := ours.Field(i), theirs.Field(i)
		return a.Name == b.Name && a.Type == b.Type && a.Offset == b.Offset
	})
}
